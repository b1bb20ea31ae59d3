from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import truncatechars

from jobs.models import Job
from relay.admin import filters
from relay.deliveries import operations, ordering, timeline
from relay.deliveries.selection import DeliverySelection
from relay.models import Delivery
from relay.states import State
from seawall.interfaces.admin.history import HistoryAdmin, badge
from seawall.interfaces.formatting import timestamp
from seawall.interfaces.history.actions import Action
from seawall.interfaces.history.selection import Selection
from seawall.interfaces.history.timeline import Link

# A placeholder for both settle actions, used until the operator has chosen delivered or failed.
_SETTLE = replace(operations.SETTLE[State.DELIVERED], done="settled")
_OUT_OF_ORDER = "out-of-order"
_VERDICTS = {State.DELIVERED.value: "Yes, settle as delivered", State.FAILED.value: "No, settle as failed"}


@admin.register(Delivery)
class DeliveryAdmin(HistoryAdmin[Delivery]):
    list_display = ["request", "status", "upstream", "caller_name", "attempt_count", "created", "last_error"]
    list_filter = filters.FILTERS
    search_help_text = "An id, an idempotency key, or part of a path."
    actions = ["replay", "resend", "settle", "cancel"]

    select = DeliverySelection
    verbs = {
        "replay": operations.REPLAY,
        "resend": operations.RESEND,
        "settle": _SETTLE,
        "cancel": operations.CANCEL,
    }
    consequences = {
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

    def link(self, row: Delivery) -> Link:
        return timeline.link(row)

    def timeline_context(self, request: HttpRequest, row: Delivery) -> dict[str, Any]:
        job_id = row.job_id or row.former_job_id  # Only a delivery of format 1 has a job.
        job = Job.objects.filter(id=job_id).first() if job_id else None
        return {"entries": timeline.of(row), "job": job, "request_id": (job or row).request_id}

    def warning(self, action: Action[Delivery], targets: Sequence[Delivery]) -> str:
        in_doubt = action is not _SETTLE and sum(each.in_doubt for each in targets)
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
        return badge(delivery.state)

    @admin.display(description="stored")
    def created(self, delivery: Delivery) -> str:
        return timestamp(delivery.created_at)

    @admin.display(description="detail")
    def last_error(self, delivery: Delivery) -> str:
        return truncatechars(delivery.detail, 80)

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
