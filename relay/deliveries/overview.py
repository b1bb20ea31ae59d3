"""Counts of each upstream's deliveries by state. The cost does not grow with the history or the backlog."""

from django.utils import timezone

from relay.deliveries.states import State
from relay.models import TO_ENDPOINTS, Delivery, Pause
from relay.routes import route_names
from seawall.interfaces import backlogs as shared
from seawall.interfaces.backlogs import MAX_COUNTED

COUNTED = (State.PENDING, State.FAILED, State.UNKNOWN)


class Backlog(shared.Backlog):
    """An upstream's backlog, with the attribute names that the REST API uses."""

    @property
    def upstream(self) -> str:
        return self.name

    @property
    def pending(self) -> int:
        return self.depth[State.PENDING]

    @property
    def unknown(self) -> int:
        return self.depth[State.UNKNOWN]

    @property
    def oldest_pending_age(self) -> float | None:
        return self.oldest_due_age


def backlogs(limit: int = MAX_COUNTED) -> list[Backlog]:
    """Each upstream that has a `relay` table, is paused or has such deliveries, by name."""
    paused = dict(Pause.objects.values_list("upstream", "paused_at"))
    present = {state: upstreams_with(state) for state in COUNTED}

    def backlog(name: str) -> Backlog:
        counts = {state: count(name, state, limit + 1) if name in present[state] else 0 for state in COUNTED}
        return Backlog(
            name=name,
            depth={state.value: min(found, limit) for state, found in counts.items()},
            capped=[state.value for state, found in counts.items() if found > limit],
            oldest_due_age=_oldest_pending_age(name) if counts[State.PENDING] else None,
            paused_at=paused.get(name),
        )

    return [backlog(name) for name in sorted(set(route_names()).union(paused, *present.values()))]


def count(upstream: str, state: State, limit: int) -> int:
    # Sort in an index's order. With only a limit, PostgreSQL may scan the table from its oldest row.
    deliveries = Delivery.objects.filter(state=state, upstream=upstream).order_by("finished_at")
    return deliveries.values("upstream")[:limit].count()


def upstreams_with(state: State) -> list[str]:
    """List the upstreams with deliveries in `state`, by a loose index scan. DISTINCT reads every row.

    Messages to webhook endpoints are left out, because they have pages and a retention of their own.
    """
    names = Delivery.objects.filter(state=state).order_by("upstream").values_list("upstream", flat=True)
    found: list[str] = []
    while name := names.filter(upstream__gt=found[-1] if found else "").first():
        found.append(name)
    return [name for name in found if name != TO_ENDPOINTS]


def _oldest_pending_age(upstream: str) -> float | None:
    now = timezone.now()
    due = Delivery.objects.filter(state=State.PENDING, upstream=upstream, due_at__lte=now)
    since = due.order_by("due_at").values_list("due_at", flat=True).first()
    return (now - since).total_seconds() if since else None
