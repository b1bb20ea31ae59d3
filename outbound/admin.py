from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import BadRequest
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.utils.text import capfirst

from outbound import operations
from outbound.config import config
from outbound.errors import UnknownUpstream
from outbound.models import Upstream
from seawall.config.validation import InvalidValues
from seawall.config.values import seconds
from seawall.formatting import ago, span
from seawall.interfaces.admin import PageAdmin
from seawall.panels import upstream_sections

# What each button calls, and what it then says.
_ACTIONS = {
    "open": (operations.force_open, "The circuit of {} is open until someone resets it."),
    "observe": (operations.observe, "Every call to {} now goes through, until someone resets its breaker."),
    "reset": (operations.reset, "The circuit of {} is closed, and its breaker decides again."),
    "clear": (operations.clear_fault, "No fault is injected into {} now."),
}
_LEVELS = {"open": "critical", "closed": "ok"}


def _text(help_text: str, initial: str | None = None) -> forms.CharField:
    return forms.CharField(max_length=100, help_text=help_text, initial=initial, required=initial is not None)


class FaultForm(forms.Form):
    latency = _text("Wait this long first, such as 2s or 11s..15s.")
    status = forms.IntegerField(required=False, help_text="Answer with this status, and make no real call.")
    slow_body = _text("Make the body take this much longer.")
    reset = forms.BooleanField(required=False, label="Reset the connection, and make no real call")
    rate = _text("The share of attempts, such as 30%.", initial="100%")
    duration = _text("How long it lasts: 24 hours at most.", initial="5m")

    def clean_duration(self) -> float:
        try:
            return seconds(self.cleaned_data["duration"])
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    @property
    def options(self) -> dict[str, Any]:
        given = self.cleaned_data.items()
        return {name: value for name, value in given if name != "duration" and value not in ("", None)}


@admin.register(Upstream)
class UpstreamAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        view = self.guarded(self.upstream_view)
        return [*super().get_urls(), path("<str:name>/", view, name="seawall_outbound_upstream_change")]

    def page_view(self, request: HttpRequest) -> HttpResponse:
        return self.render(request, "list", "Upstreams", upstreams=list(map(_shown, operations.upstreams())))

    def upstream_view(self, request: HttpRequest, name: str) -> HttpResponse:
        try:
            upstream = operations.upstream(name)
        except UnknownUpstream as error:
            raise Http404(str(error)) from None
        action = request.POST.get("action")
        form = FaultForm(request.POST if action == "fault" else None)
        if request.method == "POST":
            answer = (
                self._inject(request, name, form) if form.is_bound else self._override(request, name, action)
            )
            if answer:
                return answer
        policy, sections = config().upstreams[name], [each(request, name) for each in upstream_sections]
        return self.render(
            request, "detail", name, upstream=_shown(upstream), policy=policy, form=form, sections=sections
        )

    def _override(self, request: HttpRequest, name: str, action: str | None) -> HttpResponse:
        if action not in _ACTIONS:
            raise BadRequest("There is no such action.")
        if action == "open" and "confirmed" not in request.POST:
            consequence = "Every process then refuses every call to it, until someone resets the breaker."
            return self.confirm(request, f"Open the circuit of {name}?", "open it", consequence)
        operation, said = _ACTIONS[action]
        try:
            operation(name, request.user.get_username())
        except operations.Refused as error:
            self.message_user(request, str(error), messages.ERROR)
        else:
            self.message_user(request, said.format(name), messages.SUCCESS)
        return HttpResponseRedirect(request.path)

    def _inject(self, request: HttpRequest, name: str, form: FaultForm) -> HttpResponse | None:
        """None if the form is to be shown again."""
        if not form.is_valid():
            return None
        duration = form.cleaned_data["duration"]
        try:
            fault = operations.checked_fault(name, form.options, duration)
        except operations.Refused as error:
            form.add_error(None, str(error))
            return None
        except InvalidValues as error:
            for field, fix in error.fixes.items():
                form.add_error(field if field in form.fields else None, f"{capfirst(fix)}.")
            return None
        if "confirmed" not in request.POST:
            consequence = f"For {span(duration)}, real calls from every process meet this: {fault}."
            return self.confirm(request, f"Inject a fault into {name}?", "inject it", consequence)
        operations.set_fault(name, form.options, duration, request.user.get_username())
        self.message_user(request, f"The fault is being injected into {name}.", messages.SUCCESS)
        return HttpResponseRedirect(request.path)


def _shown(upstream: Mapping[str, Any]) -> dict[str, Any]:
    left = upstream["fault"] and span(upstream["fault_ends_in"])
    return {
        **upstream,
        "level": "warning"
        if upstream["failing"] and upstream["circuit"] != "open"
        else _LEVELS.get(upstream["circuit"], "notice"),
        "fault_left": left,
        "last_failure": ago(upstream["last_failure_at"]),
        "last_success": ago(upstream["last_success_at"]),
    }
