"""Claims the deliveries that a sender may start now. Paused, limited and future rows are never read."""

import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from django.db import connection
from django.db.models import Count

from jobs.models import PausedQueue
from outbound import operations as upstreams
from relay.deliveries import transitions
from relay.deliveries.sending import Claim
from relay.deliveries.states import State
from relay.models import QUEUED, Delivery, Limiter, Pause
from relay.routes import Route
from seawall.config import config
from seawall.limits.rates import Rate
from seawall.sql import batches

# The calls that one sender has in flight, over all upstreams. An upstream that has none may start one even
# beyond this, so that no number of slow upstreams shuts a healthy one out.
MAX_CALLS = 512
# A sender keeps its share of an upstream's concurrency for this many seconds after it last had work.
SHARES_FOR = 2.0

_DUE = f"""
    SELECT wanted.column1, wanted.column2 FROM (VALUES {{}}) AS wanted
    WHERE (
        SELECT run_at FROM {Delivery._meta.db_table}
        WHERE state = 'pending' AND run_at IS NOT NULL AND job_id IS NULL
            AND upstream = wanted.column1 AND queue = wanted.column2
        ORDER BY run_at LIMIT 1
    ) <= {{}}
    AND wanted.column1 NOT IN (SELECT upstream FROM {Pause._meta.db_table})
    AND wanted.column2 NOT IN (SELECT name FROM {PausedQueue._meta.db_table})
"""


@dataclass(eq=False)
class Destination:
    """One sender's state for one upstream."""

    route: Route
    in_flight: int = 0
    not_before: float = 0  # A monotonic time, set when the rate is used up or a call was refused.
    # The latest attempt timed out, so calls go one at a time. Each such POST ends `unknown`, and there are
    # too few of them to open the circuit.
    timing_out: bool = False
    needs_sync: bool = False  # An attempt has ended since `timing_out` was last copied to the limiter.
    # The times at which withdrawn attempts were counted against the rate.
    refunds: list[float] = field(default_factory=list)

    @property
    def concurrency(self) -> float:
        return 1 if self.timing_out else self.route.relay.delivery.concurrency or math.inf


def due(
    destinations: Iterable[Destination], queues: Collection[str], by: datetime | None = None
) -> dict[Destination, list[str]]:
    """The upstreams that this sender could call now, with the queues in which they have due deliveries."""
    now = time.monotonic()
    free = {
        it.route.name: it for it in destinations if it.in_flight < it.concurrency and it.not_before <= now
    }
    if not (pairs := [name for upstream in free for queue in queues for name in (upstream, queue)]):
        return {}
    moment = "%s" if by else batches.NOW[connection.vendor]
    found: dict[Destination, list[str]] = {}
    with connection.cursor() as cursor:
        cursor.execute(
            _DUE.format(", ".join(["(%s, %s)"] * (len(pairs) // 2)), moment),
            [*pairs, *([connection.ops.adapt_datetimefield_value(by)] if by else [])],
        )
        for upstream, queue in cursor.fetchall():
            found.setdefault(free[upstream], []).append(queue)
    return {it: names for it, names in found.items() if it.in_flight < upstreams.capacity(it.route.name)}


def create_limiters(names: Collection[str]) -> None:
    missing = set(names) - set(Limiter.objects.values_list("upstream", flat=True))
    Limiter.objects.bulk_create([Limiter(upstream=name) for name in missing], ignore_conflicts=True)


def lock_limiters(names: Collection[str]) -> dict[str, Limiter]:
    """Lock the limiters that are free. Waiting for a locked one would hold up every other upstream."""
    return Limiter.objects.select_for_update(skip_locked=True).in_bulk(list(names))


def claim(
    wanted: Mapping[Destination, Sequence[str]], sender: str, free_slots: int, now: datetime, by: datetime
) -> tuple[list[Claim], bool]:
    """Mark as many deliveries as the limits allow, of those due `by`. Call it in a transaction.

    It also returns whether another sender had an upstream's limiter, so that it should be tried again soon.
    """
    limiters = lock_limiters([destination.route.name for destination in wanted])
    running = Delivery.objects.filter(state=State.RUNNING, upstream__in=limiters).order_by()
    in_flight = dict(running.values_list("upstream").annotate(Count("upstream")))
    claims: list[Claim] = []
    # Upstreams with the fewest calls go first, and each takes at most an equal share of the free slots.
    ours = sorted((it for it in wanted if it.route.name in limiters), key=lambda it: it.in_flight)
    for place, destination in enumerate(ours):
        route, limiter = destination.route, limiters[destination.route.name]
        before = limiter.starts, limiter.senders, limiter.silent
        if destination.needs_sync:
            limiter.silent = destination.timing_out
        destination.timing_out, destination.needs_sync = limiter.silent, False
        slots = math.ceil((free_slots - len(claims)) / (len(ours) - place))
        room = min(
            max(slots, not destination.in_flight),
            destination.concurrency - in_flight.get(route.name, 0),
            _share(destination, limiter, sender, now.timestamp()) - destination.in_flight,
            upstreams.capacity(route.name) - destination.in_flight,
            _within_rate(destination, limiter, now.timestamp()),
        )
        attempts = transitions.begin(_oldest(route, wanted[destination], int(room), by), sender, now)
        claims += [Claim(route, attempt.delivery, attempt, now.timestamp()) for attempt in attempts]
        if attempts and (rate := route.relay.delivery.rate):
            limiter.starts = Rate.read(rate).added(limiter.starts, now.timestamp(), len(attempts))
        if (limiter.starts, limiter.senders, limiter.silent) != before:
            limiter.save(update_fields=["starts", "senders", "silent"])
    return claims, len(ours) < len(wanted)


def _oldest(route: Route, queues: Sequence[str], count: int, by: datetime) -> list[Delivery]:
    if count <= 0:
        return []
    rows = Delivery.objects.filter(QUEUED, upstream=route.name, run_at__lte=by).order_by("run_at")
    rows = rows.select_for_update(skip_locked=True, no_key=True)
    rows = rows.defer("response_body", "response_headers", "acts")
    found = [delivery for queue in queues for delivery in rows.filter(queue=queue)[:count]]
    return sorted(found, key=lambda delivery: delivery.run_at or by)[:count]


def _share(destination: Destination, limiter: Limiter, sender: str, now: float) -> float:
    """This sender's share of the concurrency. Without shares, one sender could keep every slot."""
    if destination.concurrency == math.inf:
        return math.inf
    active = {name: at for name, at in limiter.senders.items() if at > now - SHARES_FOR}
    if active.get(sender, 0) < now - SHARES_FOR / 2:
        limiter.senders = active = active | {sender: now}
    return math.ceil(destination.concurrency / len(active))


def _within_rate(destination: Destination, limiter: Limiter, now: float) -> float:
    refunds, destination.refunds = destination.refunds, []
    if not destination.route.relay.delivery.rate:
        return math.inf
    rate = Rate.read(destination.route.relay.delivery.rate)
    for counted_at in refunds:
        limiter.starts = rate.removed(limiter.starts, counted_at)
    # The configured period may have been longer when these starts were counted.
    limiter.starts = rate.adopted(limiter.starts, now)
    if (room := rate.room(limiter.starts, now)) <= 0:
        wait = min(rate.opens_at(limiter.starts, now) - now, config().jobs.sweep_every)
        destination.not_before = time.monotonic() + wait
    return room
