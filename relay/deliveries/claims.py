"""Claims the deliveries that a sender may start now. Paused, limited and future rows are never read."""

import math
import random
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import connection

from jobs.models import PausedQueue
from jobs.sql import batches, rows
from jobs.sql.mapper import Mapper
from outbound import operations as upstreams
from relay import events
from relay.config import config
from relay.deliveries import limiters, ordering, outages, retry_safety, transitions
from relay.deliveries.http_attempt import Claim
from relay.deliveries.outages import Candidate
from relay.models import Attempt, Delivery, Limiter, Pause
from relay.routes import Route, find_route
from seawall.limits.rates import Rate
from seawall.sql import clock

# The calls that one sender has in flight, over all upstreams. An upstream that has none may start one even
# beyond this, so that no number of slow upstreams shuts a healthy one out.
MAX_CALLS = 512
PROBE_CHOICE = 100  # A probe is chosen among so many of the oldest due deliveries, and as many of the newest.
LOOK_FOR_PROBE_EVERY = 1.0  # While none of those may go yet, since a write that may could arrive.
PARKED_AT_ONCE = 500
SMALL_BODY_SIZE = 256 * 1024
SET_ASIDE_FOR = timedelta(minutes=5)

_TABLE = Delivery._meta.db_table
_QUEUED = f"{_TABLE} WHERE state = 'pending' AND run_at IS NOT NULL"
_IS_UNPAUSED = (
    f"{{}} NOT IN (SELECT upstream FROM {Pause._meta.db_table}) "
    f"AND {{}} NOT IN (SELECT name FROM {PausedQueue._meta.db_table})"
)
# It hops through the index from one upstream that has queued deliveries to the next, so others cost nothing.
_DUE = f"""
    WITH RECURSIVE busy(name) AS (
        SELECT (SELECT upstream FROM {_QUEUED} ORDER BY upstream, queue, run_at LIMIT 1)
        UNION ALL
        SELECT (
            SELECT upstream FROM {_QUEUED} AND upstream > busy.name ORDER BY upstream, queue, run_at LIMIT 1
        )
        FROM busy WHERE name IS NOT NULL
    )
    SELECT name, served.column1 FROM busy, (VALUES {{queues}}) AS served
    WHERE (
        SELECT run_at FROM {_QUEUED} AND upstream = busy.name AND queue = served.column1
        ORDER BY run_at LIMIT 1
    ) <= {{by}} AND {_IS_UNPAUSED.format("name", "served.column1")}
"""
_CANDIDATES = f"""
    SELECT * FROM (
        SELECT id, upstream, queue, method, in_line, in_doubt, resend_allowed, failed_at IS NULL, run_at
        FROM {_QUEUED} AND upstream = %s AND queue = %s AND run_at <= %s ORDER BY run_at {{}} LIMIT {{}}
    ) AS due
"""
_SENT = Mapper(
    Delivery,
    [
        "id",
        "upstream",
        "method",
        "target",
        "headers",
        "trace",
        "queue",
        "sender",
        "attempt_count",
        "in_doubt",
        "in_line",
    ],
)


@dataclass(eq=False)
class Destination:
    """One sender's state for an upstream that has work."""

    route: Route
    due_in: set[str] = field(default_factory=set)  # The queues in which it may have due deliveries.
    claimed: int = 0  # Those whose results are not yet recorded count too.
    not_before: float = 0  # A monotonic time, set when the rate is used up or calls have to wait.
    tried_at: float = 0  # When a step last tried it, so that equals take turns.
    # The times at which withdrawn attempts were counted against the rate.
    refunds: list[float] = field(default_factory=list)

    @property
    def concurrency(self) -> float:
        return self.route.relay.delivery.concurrency or math.inf

    def wait(self, seconds: float) -> None:
        """The wait is cut short, so that an operator's change does not go unnoticed."""
        self.not_before = time.monotonic() + min(seconds, config().jobs.sweep_every)


def due(queues: Collection[str], by: datetime | None = None) -> list[tuple[str, str]]:
    """Each upstream and queue that has due deliveries, and is not paused."""
    if not queues:
        return []
    sql = _DUE.format(queues=", ".join(["(%s)"] * len(queues)), by="%s" if by else clock.sql())
    return rows.fetch(sql, [*queues, *([_moment(by)] if by else [])])


@dataclass
class Claiming:
    """One step's claims, in a transaction that has locked the upstreams' limiters."""

    sender: str
    locked: Mapping[str, Limiter]
    now: datetime
    by: datetime  # What is due by then counts as due.
    is_careful: bool  # Each row is loaded alone, because the last step failed.
    claims: list[Claim] = field(default_factory=list)
    has_more: bool = False  # Another step could claim more at once.

    def claim(self, wanted: Sequence[Destination], free_slots: int, most: int) -> None:
        """Mark as many deliveries as the limits allow, and about `most` at most."""
        elsewhere = limiters.running_elsewhere([it.route.name for it in wanted], self.sender, self.now)
        rooms: dict[Destination, int] = {}
        # Upstreams with the fewest calls go first, and each takes at most an equal share of the free slots.
        for place, destination in enumerate(sorted(wanted, key=lambda it: it.claimed)):
            slots = math.ceil((free_slots - sum(rooms.values())) / (len(wanted) - place))
            room = min(max(slots, not destination.claimed), self._room(destination, elsewhere))
            if room > (share := math.ceil(most / len(wanted))):
                room, self.has_more = share, True
            if room > 0:
                rooms[destination] = int(room)
        chosen = self._choose(rooms)
        if self.is_careful:
            rows.isolating(self._begin, chosen, self._set_aside)
        elif chosen:
            self._begin(chosen)

    def _room(self, destination: Destination, elsewhere: Mapping[str, int]) -> float:
        route, now = destination.route, self.now.timestamp()
        limiter, concurrency = self.locked[route.name], destination.concurrency
        refunds, destination.refunds = destination.refunds, []
        within_rate, wait = limiters.within_rate(limiter, route.relay.delivery.rate, refunds, now)
        if wait > 0:
            destination.wait(wait)
            return 0
        in_all = (1 if outages.is_down(limiter) else concurrency) - elsewhere.get(route.name, 0)
        own = min(
            in_all, limiters.share(limiter, concurrency, self.sender, now), upstreams.capacity(route.name)
        )
        return min(own - destination.claimed, within_rate)

    def _choose(self, rooms: Mapping[Destination, int]) -> list[Candidate]:
        probing = {it for it in rooms if outages.is_down(self.locked[it.route.name])}
        asked = [(it, "ASC", PROBE_CHOICE if it in probing else room) for it, room in rooms.items()]
        found = _candidates(asked + [(it, "DESC", PROBE_CHOICE) for it in probing], self.by)
        parked = ordering.park_blocked([it.id for each in found.values() for it in each if it.in_line])
        chosen: list[Candidate] = []
        for destination, room in rooms.items():
            due = found.get(destination.route.name, [])
            free = [each for each in due if each.id not in parked]
            if len(free) < min(room, len(due)):
                self._park_more(destination)
            elif len(due) < room:
                destination.due_in.clear()
            chosen += self._probe(destination, free) if destination in probing else free[:room]
        return chosen

    def _park_more(self, destination: Destination) -> None:
        """A long line may be in the way, which would take many steps to park a few at a time."""
        due = _candidates([(destination, "ASC", PARKED_AT_ONCE)], self.by).get(destination.route.name, [])
        ordering.park_blocked([each.id for each in due if each.in_line])
        self.has_more = True

    def _probe(self, destination: Destination, due: list[Candidate]) -> list[Candidate]:
        route, limiter = destination.route, self.locked[destination.route.name]
        allowed = due
        if limiter.probe_at and limiter.probe_at > self.now:
            allowed = [each for each in allowed if each.is_untried]
        if limiter.risk_at and limiter.risk_at > self.by:
            allowed = [it for it in allowed if retry_safety.is_repeatable(it.method, route.allows_resends)]
        if due and not allowed:
            destination.wait(LOOK_FOR_PROBE_EVERY)
        return [outages.probe(allowed, limiter, _random)] if allowed else []

    def _begin(self, chosen: Sequence[Candidate]) -> None:
        """Mark deliveries as being sent, and load them."""
        # They were repeatable when last tried, or an operator has replayed them.
        unsafe = [
            it.id for it in chosen if it.in_doubt and not (it.resend_allowed or transitions.is_repeatable(it))
        ]
        if unsafe:
            ordering.hold(unsafe)
            transitions.leave_unknown(unsafe)
            self.has_more = True
        lease = config().jobs.lease
        deliveries = _mark(
            [it.id for it in chosen if it.id not in unsafe], self.sender, self.now + timedelta(seconds=lease)
        )
        if not deliveries:
            return
        ordering.hold([delivery.id for delivery in deliveries if delivery.in_line])
        attempts = [Attempt(delivery_id=it.id, number=it.attempt_count) for it in deliveries]
        batches.insert(attempts)
        for delivery in deliveries:
            route, limiter = find_route(delivery.upstream), self.locked[delivery.upstream]
            assert route is not None, "A sender claims only for the upstreams that are configured."
            self.claims.append(
                Claim(route, delivery, self.now.timestamp(), limiter.failed_rounds, limiter.unknown_rounds)
            )
            if rate := route.relay.delivery.rate:
                limiter.starts = Rate.read(rate).added(limiter.starts, self.now.timestamp(), 1)

    def _set_aside(self, candidate: Candidate, error: Exception) -> None:
        """It stays pending, since the cause may be the code or the schema, and may pass."""
        name = type(error).__name__
        events.unreadable(error, id=str(candidate.id), upstream=candidate.upstream, error=name)
        detail = f"Its row cannot be loaded ({name}). The worker's log has the cause."
        Delivery.objects.filter(id=candidate.id).update(run_at=self.by + SET_ASIDE_FOR, detail=detail)
        self.has_more = True


_random = random.Random()


def _candidates(asked: Sequence[tuple[Destination, str, int]], by: datetime) -> dict[str, list[Candidate]]:
    """The due deliveries at one end of each destination's queues, by upstream and oldest first."""
    parts, parameters = [], []
    for destination, end, count in asked:
        for queue in destination.due_in:
            parts.append(_CANDIDATES.format(end, count))
            parameters += [destination.route.name, queue, _moment(by)]
    if not parts:
        return {}
    sql = f"SELECT * FROM ({' UNION '.join(parts)}) AS due WHERE {_IS_UNPAUSED.format('upstream', 'queue')}"
    found: dict[str, list[Candidate]] = {}
    for id, *facts, _ in rows.fetch(f"{sql} ORDER BY run_at, id", parameters):
        found.setdefault(facts[0], []).append(Candidate(rows.as_uuid(id), *facts))
    return found


def _mark(ids: Sequence[UUID], sender: str, lease_until: datetime) -> list[Delivery]:
    """One that an operator is changing just now is left out."""
    if not ids:
        return []
    sql = f"""
        UPDATE {_TABLE} SET state = 'running', sender = %s, lease_until = %s,
            attempt_count = attempt_count + 1
        WHERE id IN (
            SELECT id FROM {_TABLE} WHERE id IN ({rows.marks(ids)})
                AND COALESCE(finished_at, lease_until) IS NULL
            {rows.locking("FOR NO KEY UPDATE SKIP LOCKED")}
        )
        RETURNING {_SENT.columns}, CASE WHEN length(body) <= {SMALL_BODY_SIZE} THEN body END
    """
    marked = {}
    for *row, body in rows.fetch(sql, [sender, _moment(lease_until), *ids]):
        delivery = _SENT.instance(row)
        if not all(isinstance(value, str) for value in delivery.headers.values()):
            raise TypeError("A header's value is not text.")
        delivery.body = rows.read_binary(delivery, "body") if body is None else bytes(body)
        marked[delivery.id] = delivery
    return [marked[id] for id in ids if id in marked]


def _moment(moment: datetime) -> Any:
    return connection.ops.adapt_datetimefield_value(moment)
