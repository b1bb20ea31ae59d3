"""Counts of each upstream's deliveries by state. The cost does not grow with the history or the backlog."""

from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from relay.deliveries.states import State
from relay.models import Delivery, Pause
from relay.routes import route_names
from seawall.formatting import number, span

COUNTED = (State.PENDING, State.FAILED, State.UNKNOWN)
MAX_COUNTED = 10_000


@dataclass(frozen=True)
class Backlog:
    """Counts of one upstream's deliveries that are pending or need an operator."""

    upstream: str
    pending: int
    failed: int
    unknown: int
    capped: list[str]  # The states whose count reached the cap, so that the true count is higher.
    oldest_pending_age: float | None  # Seconds since it was due. One that is delayed is not due yet.
    paused_at: datetime | None

    @property
    def paused(self) -> bool:
        return self.paused_at is not None

    @property
    def depths(self) -> dict[str, str]:
        """Each count as text, by its state."""
        return {each.value: number(getattr(self, each), each in self.capped) for each in COUNTED}

    @property
    def oldest(self) -> str | None:
        return None if self.oldest_pending_age is None else span(self.oldest_pending_age)


def backlogs(limit: int = MAX_COUNTED) -> list[Backlog]:
    """Each upstream that has a `relay` table, is paused or has such deliveries, by name."""
    paused = dict(Pause.objects.values_list("upstream", "paused_at"))
    present = {state: upstreams_with(state) for state in COUNTED}

    def backlog(name: str) -> Backlog:
        counts = {state: count(name, state, limit + 1) if name in present[state] else 0 for state in COUNTED}
        return Backlog(
            upstream=name,
            **{state.value: min(found, limit) for state, found in counts.items()},
            capped=[state.value for state, found in counts.items() if found > limit],
            oldest_pending_age=_oldest_pending_age(name) if counts[State.PENDING] else None,
            paused_at=paused.get(name),
        )

    return [backlog(name) for name in sorted(set(route_names()).union(paused, *present.values()))]


def count(upstream: str, state: State, limit: int) -> int:
    # Sort in an index's order. With only a limit, PostgreSQL may scan the table from its oldest row.
    deliveries = Delivery.objects.filter(state=state, upstream=upstream).order_by("finished_at")
    return deliveries.values("upstream")[:limit].count()


def upstreams_with(state: State) -> list[str]:
    """List the upstreams with deliveries in `state`, by a loose index scan. DISTINCT reads every row."""
    names = Delivery.objects.filter(state=state).order_by("upstream").values_list("upstream", flat=True)
    found: list[str] = []
    while name := names.filter(upstream__gt=found[-1] if found else "").first():
        found.append(name)
    return found


def _oldest_pending_age(upstream: str) -> float | None:
    now = timezone.now()
    due = Delivery.objects.filter(state=State.PENDING, upstream=upstream, due_at__lte=now)
    since = due.order_by("due_at").values_list("due_at", flat=True).first()
    return (now - since).total_seconds() if since else None
