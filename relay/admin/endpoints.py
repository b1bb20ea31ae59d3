from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.db import transaction
from django.db.models import F
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.defaultfilters import truncatechars
from django.urls import URLPattern, path
from django.utils import timezone
from django.utils.decorators import method_decorator
from django.views.decorators.debug import sensitive_post_parameters

from relay.admin import filters
from relay.admin.selections import EndpointSelection
from relay.deliveries.states import State
from relay.errors import Refusal
from relay.models import Attempt, Delivery, Endpoint
from relay.webhooks import listing, sealing
from relay.webhooks.sending import endpoints, publishing
from seawall import operators
from seawall.formatting import number, plural, timestamp
from seawall.interfaces.admin.history import NewestFirstAdmin, badge
from seawall.interfaces.admin.listing import CURSOR
from seawall.interfaces.backlogs import MAX_COUNTED

MESSAGES_SHOWN, ATTEMPTS_SHOWN = 20, 5

# The question, the consequence and the buttons of each action that needs confirmation.
_QUESTIONS = {
    "rotate-secret": (
        "Rotate the secret of {}?",
        "Its owner needs the new secret before the old one stops signing. If it has leaked, end it now.",
        {"1d": "Rotate, and keep the old one for a day", "0s": "Rotate, and end the old one now"},
    ),
    "disable": (
        "Disable {}?",
        "Its pending messages fail, and so do new ones. You can send them when you enable it again.",
        {"yes": "Yes, disable"},
    ),
    "send-missed": (
        "Send what {} missed?",
        "It is enabled, and each of its failed messages is sent again under the same `webhook-id`.",
        {"yes": "Yes, send"},
    ),
    "delete": (
        "Delete {}?",
        "Its secret is lost, and what it has not received is cancelled. This cannot be undone.",
        {"yes": "Yes, delete"},
    ),
}


class EndpointForm(forms.Form):
    owner = forms.CharField(max_length=255, help_text="As you pass it to publish, such as customer:7.")
    url = forms.CharField(
        label="URL", max_length=endpoints.MAX_URL_LENGTH, help_text="It is stored encrypted."
    )
    types = forms.CharField(
        initial="*", help_text="Patterns with spaces between them, such as invoice.* order.paid"
    )
    description = forms.CharField(max_length=255, required=False)

    def clean_types(self) -> list[str]:
        return str(self.cleaned_data["types"]).replace(",", " ").split()

    def refuse(self, error: Exception) -> None:
        """A refusal that is about one field starts with its name."""
        field = next((name for name in self.fields if str(error).startswith(f"`{name}`")), None)
        self.add_error(field, str(error).replace(f"`{field}`", "This", 1))


@admin.register(Endpoint)
class EndpointAdmin(NewestFirstAdmin[Endpoint]):
    list_display = ["host", "status", "owner", "wanted", "description", "last_error"]
    list_filter = (filters.EndpointStateFilter,)
    search_help_text = "An id, or all or part of an owner or a host."
    actions = None

    select = EndpointSelection
    gone = "It may have been deleted."

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.form_view)
        return [
            path("add/", view, name="seawall_relay_endpoint_add"),
            path("<uuid:id>/edit/", view, name="seawall_relay_endpoint_edit"),
            *super().get_urls(),
        ]

    @method_decorator(sensitive_post_parameters("url"))
    def form_view(self, request: HttpRequest, id: UUID | None = None) -> HttpResponse:
        if not self.has_operate_permission(request):
            raise PermissionDenied
        form, title = EndpointForm(request.POST or None), "Add an endpoint"
        if id:
            if (row := self.row_for(request, str(id))) is None:
                return self.redirect("changelist")
            title, field = f"Change {_name(row)}", form.fields["url"]
            form.initial = {"owner": row.owner, "types": row.stored_types, "description": row.description}
            form.fields["owner"].disabled, form.fields["owner"].help_text = True, ""
            field.required, field.help_text = False, f"Leave it empty to keep the present one, at {row.host}."
        if form.is_valid():
            owner, url, types, description = (form.cleaned_data[name] for name in form.fields)
            try:
                with transaction.atomic():
                    if id:
                        saved = endpoints.change(id, url=url or None, types=types, description=description)
                    else:
                        saved = endpoints.create(owner, url, types, description)
                    _record(request, "change" if id else "create", saved)
            except (Refusal, sealing.Unreadable, Endpoint.DoesNotExist) as error:
                form.refuse(error)
            else:
                said = (
                    "The endpoint is saved." if id else "The endpoint is added. Its owner needs its secret."
                )
                self.message_user(request, said, messages.SUCCESS)
                return self.redirect("change", saved.id)
        return self.render(request, "form", title, form=form)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if (row := self.row_for(request, object_id)) is None:
            return self.redirect("changelist")
        if request.method != "POST":
            return self._page(request, row)
        verb = request.POST.get("action", "")
        if not self.has_operate_permission(request) or verb not in (*_ACTIONS, "show-secret"):
            raise PermissionDenied
        if verb in _QUESTIONS:
            question, consequence, answers = _QUESTIONS[verb]
            if request.POST.get("confirmed") not in answers:
                title, danger = question.format(_name(row)), verb in ("disable", "delete")
                return self.confirm(request, title, verb, consequence, answers=answers, danger=danger)
        try:
            if verb == "show-secret":
                # There is no redirect, because that would have to keep the secret somewhere.
                contents = sealing.unseal(row.sealed)
                _record(request, verb, row)
                return self._page(request, row, url=contents.url, secret=contents.secret)
            with transaction.atomic():
                said = _ACTIONS[verb](request, row)
                _record(request, verb, row)
            self.message_user(request, said, messages.SUCCESS)
        except (Refusal, sealing.Unreadable) as error:
            self.message_user(request, f"Nothing has changed. {error}", messages.ERROR)
        except Endpoint.DoesNotExist:
            pass  # Its page says that it is gone.
        return (
            self.redirect("changelist") if verb == "delete" else HttpResponseRedirect(request.get_full_path())
        )

    def _page(self, request: HttpRequest, row: Endpoint, **shown: str) -> HttpResponse:
        state = request.GET.get("state", "")
        state = state if state in State.values else ""
        states, before = [state] if state else State.values, _id(request.GET.get(CURSOR))
        latest = list(listing.messages_near(row.id, states, MESSAGES_SHOWN + 1, before))
        listed = latest[:MESSAGES_SHOWN]
        attempts = Attempt.objects.filter(
            delivery__in=listed, number__gt=F("delivery__attempt_count") - ATTEMPTS_SHOWN
        ).order_by("-number")
        counts = {
            each.value: endpoints.messages_of(row.id, each).values("state")[: MAX_COUNTED + 1].count()
            for each in (State.PENDING, State.FAILED)
        }
        return self.render(
            request,
            "read",
            _name(row),
            row=row,
            status=self.status(row),
            unreadable="" if _is_readable(row) else str(sealing.Unreadable()),
            circuit=_circuit(row),
            created=timestamp(row.created_at),
            disabled=row.disabled_at and timestamp(row.disabled_at),
            counts={name: number(min(it, MAX_COUNTED), it > MAX_COUNTED) for name, it in counts.items()},
            has_missed=counts[State.FAILED] > 0,
            state=state,
            listed=[
                (
                    it,
                    timestamp(it.created_at),
                    [(timestamp(a.started_at), a) for a in attempts if a.delivery_id == it.id],
                )
                for it in listed
            ],
            older=listed[-1].id if len(latest) > len(listed) else None,
            shown=shown,
        )

    @admin.display(description="state")
    def status(self, endpoint: Endpoint) -> str:
        if not _is_readable(endpoint):
            return badge("unreadable")
        return badge(
            "disabled" if endpoint.disabled_at else "failing" if endpoint.failing_since else "enabled"
        )

    @admin.display(description="types")
    def wanted(self, endpoint: Endpoint) -> str:
        return truncatechars(endpoint.stored_types, 60)

    @admin.display(description="detail")
    def last_error(self, endpoint: Endpoint) -> str:
        if endpoint.is_enabled and endpoint.failing_since:
            return f"Failing since {timestamp(endpoint.failing_since)}"
        return truncatechars(endpoint.disabled_because, 80)


def _name(endpoint: Endpoint) -> str:
    return f"{endpoint.host} of {endpoint.owner}"


def _record(request: HttpRequest, verb: str, endpoint: Endpoint) -> None:
    operators.record(request.user.get_username(), f"endpoints.{verb.replace('-', '_')}", str(endpoint))


def _id(text: str | None) -> UUID | None:
    try:
        return UUID(text) if text else None
    except ValueError:
        raise BadRequest("That is not a message's id.") from None


def _is_readable(endpoint: Endpoint) -> bool:
    with suppress(sealing.Unreadable):
        return bool(sealing.unseal(endpoint.sealed))
    return False


def _circuit(endpoint: Endpoint) -> str:
    since = (
        f" It has been failing since {timestamp(endpoint.failing_since)}." if endpoint.failing_since else ""
    )
    if endpoint.probe_at is None:
        return f"Closed.{since}"
    if not endpoint.is_enabled:
        return f"Open.{since}"
    when = f"at {timestamp(endpoint.probe_at)}" if endpoint.probe_at > timezone.now() else "next"
    return f"Open.{since} One message is tried {when}."


def _require_enabled(endpoint: Endpoint) -> None:
    if not endpoint.is_enabled:
        raise Refusal("The endpoint is disabled. Enable it first.")


def _test(request: HttpRequest, endpoint: Endpoint) -> str:
    _require_enabled(endpoint)
    publishing.send_test(endpoint)
    return "A test message is queued."


def _resend(request: HttpRequest, endpoint: Endpoint) -> str:
    _require_enabled(endpoint)
    chosen = Delivery.objects.filter(endpoint_id=endpoint.id, pk__in=[_id(request.POST.get("message"))])
    if not endpoints.send_again(chosen):
        raise Refusal("That message is being sent, or has been pruned.")
    return "The message is queued."


def _rotate_secret(request: HttpRequest, endpoint: Endpoint) -> str:
    endpoints.rotate_secret(endpoint.id, request.POST["confirmed"])
    return "The endpoint has a new secret, which its owner needs."


def _disable(request: HttpRequest, endpoint: Endpoint) -> str:
    endpoints.disable(endpoint.id, "An operator disabled it.")
    return "The endpoint is disabled."


def _enable(request: HttpRequest, endpoint: Endpoint) -> str:
    endpoints.enable(endpoint.id)
    return "The endpoint is enabled."


def _send_missed(request: HttpRequest, endpoint: Endpoint) -> str:
    endpoints.enable(endpoint.id)
    count = endpoints.send_again(endpoints.messages_of(endpoint.id, State.FAILED))
    return f"The endpoint is enabled, with {plural(count, 'missed message')} to be sent."


def _delete(request: HttpRequest, endpoint: Endpoint) -> str:
    endpoints.delete(endpoint.id)
    return "The endpoint is deleted."


# Each returns what to tell the operator. Django keeps that in a cookie, so it must hold no secret or URL.
_ACTIONS: dict[str, Callable[[HttpRequest, Endpoint], str]] = {
    "test": _test,
    "resend": _resend,
    "rotate-secret": _rotate_secret,
    "disable": _disable,
    "enable": _enable,
    "send-missed": _send_missed,
    "delete": _delete,
}
