import knox.admin  # noqa: F401  It must have registered its page, whatever the order of the apps.
from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from knox.models import AuthToken

from dashboard import tokens
from dashboard.models import Token
from seawall.interfaces.admin import ReadOnlyAdmin
from seawall.interfaces.formatting import plural

# knox's admin page shows a new token in a message, which Django would store in a cookie.
admin.site.unregister(AuthToken)


@admin.register(Token)
class TokenAdmin(ReadOnlyAdmin):
    list_display = ["short_id", "user", "created", "expiry"]
    list_display_links = None
    list_select_related = ["user"]
    fields = ["short_id", "user", "created", "expiry"]
    search_fields = [f"user__{get_user_model().USERNAME_FIELD}", "^digest"]
    actions = ["revoke"]

    @admin.display(description="Id")
    def short_id(self, token: Token) -> str:
        return token.short_id

    @admin.action(description="Revoke selected tokens", permissions=["operate"])
    def revoke(self, request: HttpRequest, queryset: QuerySet[Token]) -> HttpResponse | None:
        chosen = list(queryset)
        if "confirmed" not in request.POST:
            question = f"Revoke {plural(len(chosen), 'token')}?"
            consequence = "Their callers will get 401 from now on. This cannot be undone."
            names, keys = list(map(str, chosen)), [token.pk for token in chosen]
            return self.confirm(request, question, "revoke", consequence, names, only=keys)
        tokens.revoke(chosen, actor=request.user.get_username())
        self.message_user(request, f"{plural(len(chosen), 'token')} revoked.")
        return None
