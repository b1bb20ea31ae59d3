"""Creating and revoking API tokens."""

import secrets
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group, Permission
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from knox.crypto import hash_token

from dashboard.models import Token
from seawall import operators
from seawall.config.values import seconds
from seawall.errors import SeawallError
from seawall.formatting import one_line


class TokenError(SeawallError):
    """A token cannot be created or found. The message says why."""


class PersonalAccount(TokenError):
    """The name belongs to an account that a person uses, and nobody has confirmed that it is meant."""


@transaction.atomic
def create(
    name: str,
    *,
    actor: str,
    operator: bool = False,
    groups: Sequence[str] = (),
    metrics: bool = False,
    lifetime: float | None = None,
    existing_user: bool = False,
    secret: str | None = None,
) -> str:
    """Return a new token for the user `name`. It is stored hashed, so it cannot be shown again."""
    if metrics and (operator or groups):
        raise TokenError("A metrics token can only read metrics, so leave out --operator and --group.")
    user = _user(name.strip())
    if not existing_user and (sign := _sign_of_a_person(user)):
        raise PersonalAccount(
            f"The user {user.get_username()} exists and {sign}, so it may be a person's account."
        )
    if operator:
        app_label, codename = operators.PERMISSION.split(".")
        user.user_permissions.add(
            Permission.objects.get(content_type__app_label=app_label, codename=codename)
        )
        operators.record(actor, "user.make_operator", user.get_username())
    for group in map(str.strip, groups):
        _check(Group, "name", group)
        user.groups.add(Group.objects.get_or_create(name=group)[0])
        operators.record(actor, "user.join_group", f"{user.get_username()} to {group}")
    secret = secret or secrets.token_hex(32)
    token = Token(
        digest=hash_token(secret),
        token_key=Token.METRICS if metrics else Token.FULL,
        user=user,
        expiry=None if lifetime is None else timezone.now() + timedelta(seconds=lifetime),
    )
    token.save(force_insert=True)
    operators.record(actor, "token.create", f"{token}, for metrics" if metrics else str(token))
    return secret


def lifetime_of(text: str | None) -> float | None:
    if (lifetime := None if text is None else seconds(text)) == 0:
        raise ValueError("leave it out for a token that never expires.")
    return lifetime


def find(which: str) -> list[Token]:
    """The token with this id or this secret, or all the tokens of the user with this name."""
    which = one_line(which.strip())
    matches = Q(**{f"user__{get_user_model().USERNAME_FIELD}": which}) | Q(digest=hash_token(which))
    if len(which) == Token.ID_LENGTH:
        matches |= Q(digest__startswith=which.lower())
    found = list(Token.objects.filter(matches).select_related("user"))
    if not found:
        # The message omits `which`, because it may be a mistyped secret.
        raise TokenError("No token has that id, user or value. See `seawall token list`.")
    return found


@transaction.atomic
def revoke(tokens: Iterable[Token], *, actor: str) -> None:
    for token in tokens:
        operators.record(actor, "token.revoke", str(token))
        Token.objects.filter(pk=token.pk).delete()


def _user(name: str) -> Any:
    model: Any = get_user_model()
    field = model.USERNAME_FIELD
    name = model.normalize_username(name)
    _check(model, field, name)
    user, created = model._default_manager.get_or_create(**{field: name})
    if created:
        user.set_unusable_password()
        user.save(update_fields=["password"])
    if not user.is_active:
        raise TokenError(f"The user {name} is inactive, so a token would not work. Activate it in the admin.")
    return user


def _sign_of_a_person(user: Any) -> str | None:
    """Return why the account looks like a person's, or None if it looks like one made for tokens.

    A password is not the only sign, because single sign-on needs none.
    """
    if user.password and user.has_usable_password():
        return "has a password"
    if getattr(user, "last_login", None):
        return "has logged in"
    email = user.get_email_field_name()
    return "has an email address" if email != user.USERNAME_FIELD and getattr(user, email, None) else None


def _check(model: Any, field: str, name: str) -> None:
    """Reject a name that is invalid, or that differs from an existing one only in letter case."""
    kind = model._meta.verbose_name
    try:
        model._meta.get_field(field).clean(name, None)
    except ValidationError as error:
        raise TokenError(f"{name!r:.60} cannot name a {kind}. {' '.join(error.messages)}") from None
    if not name.isprintable():
        raise TokenError(f"{name!r:.60} cannot name a {kind}. It has a character that cannot be printed.")
    alike = list(model._default_manager.filter(**{f"{field}__iexact": name}).values_list(field, flat=True))
    if alike and name not in alike:
        raise TokenError(f"There is a {kind} {alike[0]} already, and letter case counts. Write {alike[0]}.")
