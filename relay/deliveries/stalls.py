"""Finds due deliveries that no sender attempts, although nothing known is in their way.

It starts from the work that is overdue, so an upstream that has none costs nothing.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from jobs.models import PausedQueue
from outbound import operations as upstreams
from relay.config import config
from relay.deliveries import claims, obstacles, ordering
from relay.deliveries.states import State
from relay.models import RELEASING_KEYS, Attempt, Delivery, Limiter, Pause
from relay.routes import Route, find_route, routes
from seawall.formatting import span
from seawall.processes import presence
from seawall.processes.workers import why_unserved
from seawall.sql import clock

ADVICE = (
    "Nothing known is in their way, so a worker's sender may be frozen or cut off from the database. "
    "Read the workers' logs, and restart them."
)
MAX_NAMED = 3
_LATEST_ATTEMPTS = 1000
_ENDED_AT_ONCE = 10


def find(only: str | None = None) -> list[str]:
    """Return the upstreams whose due deliveries have had no attempt for longer than `patience()`."""
    now = clock.now()
    since = now - timedelta(seconds=patience())
    if not (names := [name for name in _overdue(since, now) if only in (None, name)]):
        return []
    running = Delivery.objects.filter(state=State.RUNNING, lease_until__gt=now).order_by()
    # A lease is renewed all the time, so an attempt that has one is slow, and its sender is alive.
    busy = set(running.values_list("upstream", flat=True).distinct())
    if not (idle := [route for name in names if name not in busy and (route := find_route(name))]):
        return []
    limiters, attempted = Limiter.objects.in_bulk([route.name for route in idle]), last_attempts()
    quiet = [
        route.name
        for route in idle
        if not _is_explained(
            route, limiters.get(route.name, Limiter()), attempted.get(route.name), since, now
        )
    ]
    return sorted(set(quiet) - {each["name"] for each in upstreams.refusing(quiet)})


def describe(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return (
        f"Deliveries to {', '.join(names[:MAX_NAMED])}{more} are not moving: "
        f"they are due, and none was attempted for over {span(patience())}"
    )


def patience() -> float:
    """Return how long a healthy sender may take to start a due delivery.

    An idle sender polls at least every `sweep_every`, however short the lease is.
    """
    return config().jobs.lease + config().jobs.sweep_every


def _overdue(since: datetime, now: datetime) -> set[str]:
    """The upstreams, not paused, with work that a running worker should have taken up before `since`."""
    found = set(claims.due({route.relay.delivery.queue for route in routes()}, since))
    # A running delivery is overdue too, if its lease has expired and no sender has recovered it.
    expired_by = since + timedelta(seconds=config().jobs.lease - 2 * config().jobs.sweep_every)
    lost = Delivery.objects.filter(state=State.RUNNING, lease_until__lt=min(expired_by, now)).order_by()
    found.update(lost.values_list("upstream", "queue").distinct())
    # The deliveries behind these are not queued until a sender passes the order keys on.
    ended = Delivery.objects.filter(RELEASING_KEYS, finished_at__lt=since).order_by("finished_at")
    ended = ended.only("upstream", "queue")[:_ENDED_AT_ONCE]
    found.update((each.upstream, each.queue) for each in ended if ordering.successors(each))
    if not found:
        return set()
    workers, paused = presence.present("worker"), set(Pause.objects.values_list("upstream", flat=True))
    queues = {queue for _, queue in found} - set(PausedQueue.objects.values_list("name", flat=True))
    served = {queue for queue in queues if not why_unserved(queue, workers)}
    return {name for name, queue in found if queue in served and name not in paused}


def last_attempts() -> dict[str, datetime]:
    """When an attempt last began or ended, for the upstreams of the latest attempts."""
    latest = Attempt.objects.order_by("-id").values_list("delivery__upstream", "started_at", "duration")
    found: dict[str, datetime] = {}
    for name, started_at, duration in latest[:_LATEST_ATTEMPTS]:
        at = started_at + timedelta(seconds=duration or 0)
        found[name] = max(at, found.get(name, at))
    return found


def _is_explained(
    route: Route, limiter: Limiter, attempted_at: datetime | None, since: datetime, now: datetime
) -> bool:
    """Whether an attempt was made lately, or a limit or an outage's pause has allowed none."""
    if attempted_at and limiter.failing_since and route.upstream.breaker:
        # Without Redis, only the sender knows that its circuit is open.
        attempted_at += timedelta(seconds=route.upstream.breaker.open_for)
    moments = (attempted_at, limiter.succeeded_at, limiter.failing_since, limiter.probe_at, limiter.risk_at)
    if any(moment and moment > since for moment in moments):
        return True
    # An attempt that the upstream's `rate` refuses leaves no row. But its sender has recorded itself in
    # `limiter.senders`, which shows that it is alive.
    if "rate" in route.upstream.stages and max(limiter.senders.values(), default=0) > since.timestamp():
        return True
    return obstacles.is_rate_used_up(route, limiter, since)
