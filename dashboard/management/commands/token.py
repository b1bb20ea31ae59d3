from typing import Any

from django.core.management.base import CommandError

from dashboard import tokens
from dashboard.access_changes import publish_retrier
from dashboard.models import Token
from dashboard.token_cache import MAX_AGE
from seawall.identities import identity_of
from seawall.interfaces.commands import VerbCommand


class Command(VerbCommand):
    help = "Create, list and revoke the tokens that callers send as `Authorization: Bearer <token>`."
    requires_system_checks = []

    def add_verbs(self) -> None:
        create = self.verb(self.create)
        create.add_argument("name", help="the user, as `callers` lists it; created if need be")
        create.add_argument("--operator", action="store_true", help="make the user an operator")
        create.add_argument(
            "--group", action="append", default=[], help="put the user in this group; may be repeated"
        )
        create.add_argument(
            "--metrics", action="store_true", help="the token can read /metrics and nothing else"
        )
        create.add_argument(
            "--existing-user",
            action="store_true",
            help="confirm that NAME is meant, if it is a person's account",
        )
        create.add_argument("--expires", metavar="DURATION", help="such as 90d; by default, never")
        self.verb(self.show, "list")
        revoke = self.verb(self.revoke)
        revoke.add_argument(
            "which", help="a token's id, the token itself, or a user's name for all of theirs"
        )

    def create(
        self,
        name: str,
        operator: bool,
        group: list[str],
        metrics: bool,
        existing_user: bool,
        expires: str | None,
        **_: Any,
    ) -> str:
        """Print a new token. It cannot be shown again."""
        try:
            lifetime = tokens.lifetime_of(expires)
        except ValueError as error:
            raise CommandError(f"--expires: {error}") from None
        try:
            return tokens.create(
                name,
                actor=self.actor,
                operator=operator,
                groups=group,
                metrics=metrics,
                lifetime=lifetime,
                existing_user=existing_user,
            )
        except tokens.PersonalAccount as error:
            raise CommandError(
                f"{error} Choose another name, or add --existing-user if you mean it."
            ) from None

    def show(self, **_: Any) -> list[dict[str, Any]]:
        """List the tokens, without their secrets."""
        return [_row(token) for token in Token.objects.select_related("user")]

    def revoke(self, which: str, **_: Any) -> list[dict[str, Any]]:
        """Revoke tokens, and list those revoked."""
        found = tokens.find(which)
        tokens.revoke(found, actor=self.actor)
        if publish_retrier().waiting:
            self.stderr.write(
                "Revoked, but Redis did not answer. A web process that still reaches it may accept the "
                f"token for up to {MAX_AGE:g} s more.",
                style_func=self.style.WARNING,
            )
        return [_row(token) for token in found]


def _row(token: Token) -> dict[str, Any]:
    identity = identity_of(token.user)
    return {
        "id": token.short_id,
        "user": identity.name,
        "state": token.state,
        "scope": token.scope,
        "operator": identity.operator,
        "groups": sorted(identity.groups),
        "created": token.created.replace(microsecond=0),
        "expires": token.expiry and token.expiry.replace(microsecond=0),
    }
