from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import PermissionDenied
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.cache import add_never_cache_headers

from seawall.interfaces.admin.submissions import Busy, once
from seawall.interfaces.hints import as_typed
from seawall.operators import is_operator
from seawall.sql.write_queue import is_busy

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

ONLY = "only"  # The field with the keys of the rows that a confirmation has counted.
_NOT_RESENT = ("csrfmiddlewaretoken", "confirmed")


class ReadOnlyAdmin(ModelAdmin):
    """Rows that only Seawall writes. People act on them through actions that need `operate`."""

    @property
    def urls(self) -> list[URLPattern]:
        return [
            URLPattern(url.pattern, self._protected(url.callback), url.default_args, url.name)
            for url in self.get_urls()
        ]

    def _protected(self, view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        @wraps(view)
        def protected(request: HttpRequest, **arguments: str) -> HttpResponse:
            try:
                is_acting = request.method == "POST" and self.has_operate_permission(request)
                if is_acting and self.guards_against_repeats(request):
                    return once(request, partial(view, request, **arguments), partial(self.repeated, request))
                return view(request, **arguments)
            except PermissionDenied:
                page = self.render(
                    request, "forbidden", "Not allowed", may_view=self.has_view_permission(request)
                )
                page.status_code = 403
                return page
            except Busy:
                return self._busy(request, has_begun=False)
            except OperationalError as error:
                if request.method != "POST" or not is_busy(error):
                    raise
                return self._busy(request, has_begun=True)

        return protected

    def _busy(self, request: HttpRequest, *, has_begun: bool) -> HttpResponse:
        posted = [(name, value) for name, values in request.POST.lists() for value in values]
        resent = [(name, value) for name, value in posted if name != "csrfmiddlewaretoken"]
        page = self.render(request, "busy", "The database is busy", has_begun=has_begun, resent=resent)
        page.status_code = 503
        add_never_cache_headers(page)
        return page

    def guards_against_repeats(self, request: HttpRequest) -> bool:
        """Return whether to ignore a repeat of this form. Override it for a form that is safe to repeat."""
        return True

    def repeated(self, request: HttpRequest) -> HttpResponse | None:
        """Return the page to show for a repeated form, or None to show the usual "sent twice" message."""
        return None

    def operators_only(self, view: Callable[[HttpRequest], HttpResponse]) -> Callable[..., HttpResponse]:
        def checked(request: HttpRequest) -> HttpResponse:
            if not self.has_operate_permission(request):
                raise PermissionDenied
            return view(request)

        return self.admin_site.admin_view(checked)

    def message_user(self, request: HttpRequest, message: Any, *args: Any, **kwargs: Any) -> None:
        super().message_user(request, as_typed(message) if type(message) is str else message, *args, **kwargs)

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return is_operator(request.user)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return is_operator(request.user) or super().has_module_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_operator(request.user) or super().has_view_permission(request, obj)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def render(self, request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
        request.current_app = self.admin_site.name
        folders = [f"{self.opts.app_label}/{self.opts.model_name}", "seawall"]
        templates = [f"admin/{folder}/{template}.html" for folder in folders]
        frame = {"title": title, "opts": self.opts, "may_operate": self.has_operate_permission(request)}
        return TemplateResponse(request, templates, self.admin_site.each_context(request) | frame | context)

    def confirm(
        self,
        request: HttpRequest,
        question: str,
        verb: str,
        consequence: str,
        items: Sequence[str] = (),
        *,
        only: Sequence[object] | None = None,
        fields: Mapping[str, str] | None = None,
        **context: Any,
    ) -> HttpResponse:
        """A page whose button posts the same again, with `confirmed`.

        The keys in `only` replace a list's selection, so that no row joins it after the question.
        `fields` are added to the form.
        """
        posted = dict(request.POST.lists()) | {name: [value] for name, value in (fields or {}).items()}
        if only is not None:
            # One field for all, because Django refuses a form of over 1,000.
            posted |= {ONLY: [" ".join(map(str, only))], ACTION_CHECKBOX_NAME: [str(key) for key in only[:1]]}
            posted["select_across"] = ["1"]
        resent = [(name, value) for name in posted if name not in _NOT_RESENT for value in posted[name]]
        usual = {"answers": {"yes": f"Yes, {verb}"}, "danger": True, "items": items, "resent": resent}
        return self.render(request, "confirm", question, consequence=consequence, **usual | context)


class PageAdmin(ReadOnlyAdmin):
    """An admin page with no table behind it. GET needs the `view` permission, and POST `operate`."""

    def page_view(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError

    def get_urls(self) -> list[URLPattern]:
        name = f"{self.opts.app_label}_{self.opts.model_name}_changelist"
        return [path("", self.guarded(self.page_view), name=name)]

    def guarded(self, view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        def checked(request: HttpRequest, **arguments: str) -> HttpResponse:
            posting = request.method == "POST"
            if not (self.has_operate_permission(request) if posting else self.has_view_permission(request)):
                raise PermissionDenied
            return view(request, **arguments)

        return self.admin_site.admin_view(checked)
