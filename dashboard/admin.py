from datetime import timedelta
from typing import Any

import knox.admin  # noqa: F401  It must have registered its page, whatever the order of the apps.
from django import forms
from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from knox.crypto import hash_token
from knox.models import AuthToken

from dashboard import tokens
from dashboard.models import Token
from seawall.formatting import plural, timestamp
from seawall.interfaces.admin import ReadOnlyAdmin
from seawall.interfaces.admin.base import ONLY
from seawall.interfaces.admin.submissions import ACTED, secret_of
from seawall.sql.routing import primary

# knox's admin page shows a new token in a message, which Django would store in a cookie.
admin.site.unregister(AuthToken)

SHOW_AGAIN_FOR = timedelta(seconds=30)


class TokenForm(forms.Form):
    user = forms.CharField(
        max_length=255, help_text="As the relay's callers list it. A new name creates the user."
    )
    expires = forms.CharField(required=False, max_length=100, help_text="Such as 90d. Without it, never.")
    metrics = forms.BooleanField(
        required=False, label="Metrics only", help_text="The token can read /metrics and nothing else."
    )

    def clean_expires(self) -> float | None:
        try:
            return tokens.lifetime_of(self.cleaned_data["expires"] or None)
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


@admin.register(Token)
class TokenAdmin(ReadOnlyAdmin):
    list_display = ["short_id", "user", "scope", "status", "created_at", "expires"]
    list_display_links = None
    list_select_related = ["user"]
    fields = ["short_id", "user", "scope", "created", "expiry"]
    search_fields = [f"user__{get_user_model().USERNAME_FIELD}", "^digest"]
    actions = ["revoke"]

    def get_urls(self) -> list[URLPattern]:
        view = self.operators_only(self.create_view)
        return [path("create/", view, name="seawall_dashboard_token_create"), *super().get_urls()]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {"title": "API tokens", "may_operate": self.has_operate_permission(request)}
        return super().changelist_view(request, context | (extra_context or {}))

    def create_view(self, request: HttpRequest) -> HttpResponse:
        actor, for_anyone = request.user.get_username(), request.user.is_superuser
        form = TokenForm(request.POST or None, initial={} if for_anyone else {"user": actor})
        # Whoever sees a token can act as its user. An operator may have no access to an upstream, and must
        # not gain it by creating a token for one of its callers.
        if not for_anyone:
            form.fields["user"].help_text = "Only a superuser can create a token for somebody else."
            if form.is_valid() and form.cleaned_data["user"] != actor:
                form.add_error("user", "You can create tokens only for yourself.")
        if form.is_valid():
            name, lifetime = form.cleaned_data["user"], form.cleaned_data["expires"]
            try:
                secret = tokens.create(
                    name,
                    actor=actor,
                    metrics=form.cleaned_data["metrics"],
                    lifetime=lifetime,
                    existing_user=name == actor or "confirmed" in request.POST,
                    secret=secret_of(request),
                )
            except tokens.PersonalAccount as error:
                consequence = f"{error} For a program, go back and choose a new name."
                return self.confirm(request, f"Create a token for {name}?", "use this account", consequence)
            except tokens.TokenError as error:
                form.add_error("user", str(error))
            else:
                return self._show(request, name, secret)
        return self.render(request, "create", "Create an API token", form=form)

    def repeated(self, request: HttpRequest) -> HttpResponse | None:
        secret, since = secret_of(request), timezone.now() - SHOW_AGAIN_FOR
        with primary():
            token = Token.objects.filter(digest=hash_token(secret), created__gt=since).first()
            return self._show(request, token.user.get_username(), secret) if token else None

    def _show(self, request: HttpRequest, name: str, secret: str) -> HttpResponse:
        """There is no redirect, because that would have to keep the secret somewhere."""
        page = self.render(request, "create", f"A new token for {name}", secret=secret)
        setattr(page, ACTED, True)
        add_never_cache_headers(page)
        return page

    @admin.display(description="state")
    def status(self, token: Token) -> str:
        return token.state

    @admin.display(description="created", ordering="created")
    def created_at(self, token: Token) -> str:
        return timestamp(token.created)

    @admin.display(ordering="expiry")
    def expires(self, token: Token) -> str:
        return timestamp(token.expiry) if token.expiry else "never"

    @admin.display(description="Id")
    def short_id(self, token: Token) -> str:
        return token.short_id

    @admin.action(description="Revoke selected tokens", permissions=["operate"])
    def revoke(self, request: HttpRequest, queryset: QuerySet[Token]) -> HttpResponse | None:
        chosen = list(
            queryset.filter(pk__in=request.POST[ONLY].split()) if ONLY in request.POST else queryset
        )
        if "confirmed" not in request.POST:
            question = f"Revoke {plural(len(chosen), 'token')}?"
            consequence = "Their callers will get 401 from now on. This cannot be undone."
            names, keys = list(map(str, chosen)), [token.pk for token in chosen]
            return self.confirm(request, question, "revoke", consequence, names, only=keys)
        tokens.revoke(chosen, actor=request.user.get_username())
        self.message_user(request, f"{plural(len(chosen), 'token')} revoked.")
        return None
