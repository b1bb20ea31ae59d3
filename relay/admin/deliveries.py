from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.template.defaultfilters import truncatechars
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.http import urlencode

from relay.admin import bodies, filters
from relay.deliveries import lines, operations, ordering, timeline
from relay.deliveries.selection import DeliverySelection
from relay.deliveries.states import OPEN, State
from relay.models import Delivery
from seawall.formatting import timestamp
from seawall.interfaces.admin.history import HistoryAdmin, badge
from seawall.interfaces.history.actions import Action
from seawall.interfaces.history.selection import Selection
from seawall.interfaces.history.timeline import Link

# A placeholder for both settle actions, used until the operator has chosen delivered or failed.
_SETTLE = replace(operations.SETTLE[State.DELIVERED], done="settled")
_HOLDS = "holds"  # `annotate` stores each row's `lines.Hold` objects in this attribute.
_OUT_OF_ORDER = "out-of-order"
_VERDICTS = {State.DELIVERED.value: "Yes, settle as delivered", State.FAILED.value: "No, settle as failed"}


@admin.register(Delivery)
class DeliveryAdmin(HistoryAdmin[Delivery]):
    list_display = ["request", "status", "upstream", "caller_name", "attempt_count", "created", "last_error"]
    list_filter = filters.FILTERS
    search_help_text = (
        "An id, an order key, an idempotency key or a request id, or part of a path, a relay URL, a caller "
        "or an error."
    )
    actions = ["send_now", "replay", "resend", "settle", "cancel"]

    select = DeliverySelection
    open_states = OPEN
    verbs = {
        "send-now": operations.SEND_NOW,
        "replay": operations.REPLAY,
        "resend": operations.RESEND,
        "settle": _SETTLE,
        "cancel": operations.CANCEL,
    }
    consequences = {
        "send-now": (
            "Each skips the pause before its next attempt, and its upstream is taken to be back from any "
            "outage. If it is not, more writes may end as unknown. Order keys, a paused upstream, its "
            "limits and an open circuit still hold."
        ),
        "replay": (
            "Each is sent again as it was stored, under the same id, with all its retries. "
            "An old write can overwrite a newer one."
        ),
        "resend": (
            "Each is sent again under the same id, with all its retries. If the upstream did process it, "
            "and does not honour its `Idempotency-Key`, the work is done twice."
        ),
        "settle": (
            "Did the upstream process what is listed here? Look in its own records first: a delivery's id "
            "was its `Idempotency-Key`. Settling sends nothing and cannot be undone. One that is settled "
            "as failed can be replayed."
        ),
        "cancel": "No further attempt is made. A cancelled delivery can be replayed until it is pruned.",
    }

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.body_view)
        return [
            path("<uuid:id>/body/<str:side>/", view, name="seawall_relay_delivery_body"),
            *super().get_urls(),
        ]

    def body_view(self, request: HttpRequest, id: UUID, side: str) -> HttpResponse:
        """The whole body of the request or of the latest response, as text or as a download."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        field = {"request": "body", "response": "response_body"}.get(side)
        kept = self.select.selectable().filter(id=id, bodies_expired=False)
        if field is None or (body := kept.values_list(field, flat=True).first()) is None:
            raise Http404("That body is not kept.")
        return bodies.response(request, body, f"{id}-{side}")

    def link(self, row: Delivery) -> Link:
        return timeline.link(row)

    def annotate(self, rows: Sequence[Delivery]) -> None:
        found = lines.holds_of(rows)
        for row in rows:
            setattr(row, _HOLDS, found.get(row.id, []))

    def timeline_context(self, request: HttpRequest, row: Delivery) -> dict[str, Any]:
        sides = {"request": row.body, "response": row.response_body}
        return {
            "entries": timeline.of(row),
            "bodies": {side: len(it) for side, it in sides.items() if it},
            "may_go_now": row.run_at is not None and row.due_at <= timezone.now(),
            "request_id": row.request_id,
        }

    def warning(self, action: Action[Delivery], targets: Sequence[Delivery]) -> str:
        in_doubt = action not in (_SETTLE, operations.SEND_NOW) and sum(each.in_doubt for each in targets)
        overtaken = action is operations.REPLAY and len(ordering.overtaken(each.id for each in targets))
        said = [f"{in_doubt} of these may have been processed already."] if in_doubt else []
        if overtaken:
            said.append(f"{overtaken} of these would arrive after a later write with the same order key.")
        return " ".join(said)

    def answers(self, action: Action[Delivery], targets: Sequence[Delivery]) -> dict[str, str]:
        if action is _SETTLE:
            return _VERDICTS
        if action is operations.REPLAY and (overtaken := ordering.overtaken(each.id for each in targets)):
            in_order = {"yes": "Replay only the others"} if len(overtaken) < len(targets) else {}
            return in_order | {_OUT_OF_ORDER: "Replay out of order"}
        return super().answers(action, targets)

    def act(
        self, request: HttpRequest, action: Action[Delivery], selection: Selection[Delivery]
    ) -> HttpResponse | None:
        if action is operations.REPLAY and request.POST.get("confirmed") == _OUT_OF_ORDER:
            self.apply(request, operations.REPLAY_OUT_OF_ORDER, selection)
            return None
        if action is not _SETTLE:
            return super().act(request, action, selection)
        if (verdict := operations.SETTLE.get(request.POST.get("confirmed", ""))) is None:
            return self.ask(request, action, selection, name_each=True)
        if not selection.ids:
            raise PermissionDenied  # The confirmation page lists the ids, so nothing is settled unseen.
        self.apply(request, verdict, selection)
        return None

    def request(self, delivery: Delivery) -> str:
        return truncatechars(delivery.request_line, 60)

    @admin.display(description="state")
    def status(self, delivery: Delivery) -> str:
        is_held = any(hold.head.id != delivery.id for hold in getattr(delivery, _HOLDS))
        return format_html("{} {}", badge(delivery.state), badge("held") if is_held else "")

    @admin.display(description="stored")
    def created(self, delivery: Delivery) -> str:
        return timestamp(delivery.created_at)

    @admin.display(description="detail")
    def last_error(self, delivery: Delivery) -> str:
        said = [self._hold(delivery, hold) for hold in getattr(delivery, _HOLDS)]
        said += [truncatechars(delivery.detail, 80)] if delivery.detail else []
        return format_html_join("", "<div>{}</div>", ([each] for each in said))

    def _hold(self, delivery: Delivery, hold: lines.Hold) -> str:
        query = urlencode({"upstream": delivery.upstream, "order_key": hold.key})
        key = format_html('order key <a href="?{}">{}</a>', query, truncatechars(hold.key, 40))
        if hold.head.id == delivery.id:
            return format_html("<strong>Holds back {}</strong> with the {}", hold.how_many, key)
        url = reverse("admin:seawall_relay_delivery_change", None, [hold.head.id], None, self.admin_site.name)
        head = truncatechars(hold.head.request_line, 40)
        return format_html('Waits behind <a href="{}">{}</a> ({}), {}', url, head, hold.head.state, key)

    @admin.action(description="Send selected pending deliveries now", permissions=["operate"])
    def send_now(self, request: HttpRequest, _: QuerySet[Delivery]) -> HttpResponse | None:
        return self.act(request, operations.SEND_NOW, self.selected(request))

    @admin.action(description="Replay selected deliveries", permissions=["operate"])
    def replay(self, request: HttpRequest, _: QuerySet[Delivery]) -> HttpResponse | None:
        return self.act(request, operations.REPLAY, self.selected(request))

    @admin.action(description="Resend selected unknown deliveries", permissions=["operate"])
    def resend(self, request: HttpRequest, _: QuerySet[Delivery]) -> HttpResponse | None:
        return self.act(request, operations.RESEND, self.selected(request))

    @admin.action(description="Settle selected unknown deliveries", permissions=["operate"])
    def settle(self, request: HttpRequest, _: QuerySet[Delivery]) -> HttpResponse | None:
        return self.act(request, _SETTLE, self.selected(request))

    @admin.action(description="Cancel selected deliveries", permissions=["operate"])
    def cancel(self, request: HttpRequest, _: QuerySet[Delivery]) -> HttpResponse | None:
        return self.act(request, operations.CANCEL, self.selected(request))
