from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path

from seawall.interfaces.operators import is_operator

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

_NOT_RESENT = ("csrfmiddlewaretoken", "confirmed")


class ReadOnlyAdmin(ModelAdmin):
    """Rows that only Seawall writes. People act on them through actions that need `operate`."""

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
        **context: Any,
    ) -> HttpResponse:
        """A page whose button posts the same again, with `confirmed`.

        The keys in `only` replace a list's selection, so that no row joins it after the question.
        """
        posted = dict(request.POST.lists())
        if only is not None:
            posted |= {ACTION_CHECKBOX_NAME: list(map(str, only)), "select_across": ["0"]}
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
