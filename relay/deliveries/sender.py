"""A sender: one thread claims and records deliveries in batches, and an event loop makes the calls."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from uuid import UUID

from django.db import connection
from django.db.models.functions import Now

from jobs.sql import rows
from jobs.sql.leases import ExpiredLeases
from outbound import operations as upstreams
from relay import events
from relay.config import config
from relay.deliveries import claims, http_attempt, limiters, ordering, results
from relay.deliveries.claims import Claiming, Destination
from relay.deliveries.http_attempt import LOST, WITHDRAWN, AttemptResult, Claim
from relay.deliveries.states import State
from relay.models import TO_ENDPOINTS, Delivery, Limiter
from relay.routes import find_route
from seawall.cancellation.io_modes import IOMode
from seawall.sql import clock
from seawall.sql.transactions import bounded_transaction
from seawall.telemetry import traces

RETRY_LOCK_AFTER = 0.01  # Seconds to wait when another sender has locked an upstream's limiter.
# Calls that start together end together. If one step took all of them, their slots would stand empty while
# it ran, so a step takes about this many, and they drift apart.
STEP_SIZE = 16
MAX_STEP_SIZE = 100

Finished = tuple[Claim, AttemptResult]


class Sender:
    """Claims due deliveries and records their results. It is not thread-safe."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.destinations: dict[str, Destination] = {}  # Only the upstreams that have work.
        self.in_flight: set[Claim] = set()
        self.unrecorded: dict[Claim, AttemptResult] = {}  # Results stay here through a database outage.
        self.has_more = False  # The last step left work that the next can do at once.
        self._stepped_at = self._poll_at = self._retry_at = self._renew_at = self._sweep_at = 0.0
        self._ended: list[tuple[UUID, str]] = []  # Deliveries that have yet to release their order keys.
        self._expired_leases = ExpiredLeases()
        self.has_started = self._has_failed = False
        self.saw_messages = False  # Some were due for webhook endpoints, which are not this class's to send.

    @property
    def next_step_at(self) -> float:
        """When the next step is due, on the monotonic clock, unless something happens before."""
        waits = [self._retry_at, *(it.not_before for it in self.destinations.values())]
        later = (moment for moment in waits if moment > self._stepped_at)
        return 0 if self.has_more else min(self._poll_at, self._renew_at, *later)

    def finished(self, claim: Claim, result: AttemptResult) -> None:
        self.in_flight.remove(claim)
        self.unrecorded[claim] = result
        if result.withdrawn:
            destination = self.destinations[claim.route.name]
            destination.refunds.append(claim.counted_at)
            if not result.is_refused_alone:  # Without a wait, this would be a busy loop.
                destination.wait(result.retry_after or config().jobs.poll_every)

    def step(self, queues: Collection[str], ahead: timedelta | None = None, look: bool = True) -> list[Claim]:
        """Record calls that have finished and claim the next ones, in one transaction.

        Without `look`, it finds out about work for other upstreams only if a poll is due.
        """
        self._stepped_at, self.has_more = time.monotonic(), False
        self._maintain()
        if look or self._stepped_at >= self._poll_at:
            self._look(queues, ahead)
        size = min(max(STEP_SIZE, len(self.unrecorded) // 4), MAX_STEP_SIZE)
        finished = list(islice(self.unrecorded.items(), size))
        ready = self._ready(self.destinations.values(), queues, size)
        names = {it.route.name for it in ready} | {claim.route.name for claim, _ in finished}
        names.update(upstream for _, upstream in self._ended)
        if not names:
            return []
        is_careful, self._has_failed = self._has_failed, True
        claiming = None
        try:
            with bounded_transaction(index_scans=True), limiters.locking(names) as locked:
                finished = [each for each in finished if each[0].route.name in locked]
                self._record(finished, locked, is_careful)
                now = clock.now()
                claiming = Claiming(self.name, locked, now, now + (ahead or timedelta()), is_careful)
                self._claim(claiming, finished, queues, size)
        except Exception:
            if claiming:  # The commit may have gone through.
                self._count(claiming.claims, 1)
                self.unrecorded |= dict.fromkeys(claiming.claims, WITHDRAWN)
            raise
        self._has_failed = False
        for claim, _ in finished:
            del self.unrecorded[claim]
        self._count([claim for claim, _ in finished], -1)
        self._count(claiming.claims, 1)
        self.in_flight.update(claiming.claims)
        for claim in claiming.claims:
            claim.lease_ends = self._stepped_at + config().jobs.lease
        if len(locked) < len(names):
            self._retry_at = time.monotonic() + RETRY_LOCK_AFTER
            # What waits for a lock goes to the back, so that it cannot keep other results from their turn.
            for claim in [it for it in islice(self.unrecorded, size) if it.route.name not in locked]:
                self.unrecorded[claim] = self.unrecorded.pop(claim)
        has_moved = bool(finished or claiming.claims)
        self.has_more = claiming.has_more or (has_moved and (bool(self.unrecorded) or len(ready) == size))
        return claiming.claims

    def give_up(self) -> None:
        """Stop waiting for the calls in flight, because this process is about to be killed."""
        for claim in list(self.in_flight):
            self.finished(claim, LOST)
        self.step(queues=())
        while self.has_more:
            self.step(queues=())

    def _look(self, queues: Collection[str], ahead: timedelta | None) -> None:
        if self._stepped_at >= self._poll_at or ahead is not None:
            self._poll_at = self._stepped_at + config().jobs.poll_every
            self._ended = ordering.ended_with_keys()
        for name, destination in list(self.destinations.items()):
            destination.due_in.clear()
            if not (destination.claimed or destination.refunds or destination.not_before > self._stepped_at):
                del self.destinations[name]
        self._note_due(claims.due(queues, None if ahead is None else clock.now() + ahead))

    def _note_due(self, found: Iterable[tuple[str, str]]) -> None:
        for name, queue in found:
            self.saw_messages |= name == TO_ENDPOINTS
            if name not in self.destinations and (route := find_route(name)):
                self.destinations[name] = Destination(route)
            if name in self.destinations:  # The configuration may no longer have it.
                self.destinations[name].due_in.add(queue)

    def _ready(self, among: Iterable[Destination], queues: Collection[str], most: int) -> list[Destination]:
        """Those that could start a call now. The ones with the fewest calls come first."""
        now = time.monotonic()
        waiting = [it for it in among if it.due_in and it.claimed < it.concurrency and it.not_before <= now]
        waiting.sort(key=lambda it: (it.claimed, it.tried_at))
        ready = (it for it in waiting if it.claimed < upstreams.capacity(it.route.name))
        return list(islice(ready, most)) if queues else []

    def _record(self, finished: Sequence[Finished], locked: dict[str, Limiter], is_careful: bool) -> None:
        def record(some: Sequence[Finished]) -> None:
            self._note_due(results.record(some, locked, clock.now()))

        def record_outcome_alone(each: Finished, _: Exception) -> None:
            bare = replace(each[1], headers={}, body=None, error="Its response could not be stored")
            rows.isolating(record, [(each[0], bare)], _report)

        if is_careful:
            rows.isolating(record, finished, record_outcome_alone)
        elif finished:
            record(finished)
        self._note_due((claim.route.name, claim.delivery.queue) for claim, _ in finished)
        ended = [id for id, upstream in self._ended if upstream in locked]
        self._ended = [each for each in self._ended if each[1] not in locked]
        self._note_due(ordering.release_keys(ended))
        if len(ended) == ordering.BATCH:  # There may be more.
            self._poll_at = 0

    def _claim(
        self, claiming: Claiming, finished: Sequence[Finished], queues: Collection[str], size: int
    ) -> None:
        """The slots of the results that this transaction has recorded are free, though only if it commits."""
        recorded = [claim for claim, _ in finished]
        # A claim whose commit failed may be pending again. If it were claimed anew, under the same number,
        # its withdrawal would be taken for that of the new call, which would then be made twice.
        unsure = {
            it.route.name for it, result in self.unrecorded.items() if result.withdrawn and it not in recorded
        }
        ours = [
            self.destinations[name]
            for name in claiming.locked
            if name in self.destinations and name not in unsure
        ]
        self._count(recorded, -1)
        try:
            for destination in ours:
                destination.due_in.intersection_update(queues)
                destination.tried_at = self._stepped_at
            if wanted := self._ready(ours, queues, len(ours)):
                claiming.claim(wanted, claims.MAX_CALLS - len(self.in_flight), size)
        finally:
            self._count(recorded, 1)

    def _count(self, claimed: Iterable[Claim], change: int) -> None:
        for claim in claimed:
            self.destinations[claim.route.name].claimed += change

    def _maintain(self) -> None:
        settings, now = config().jobs, time.monotonic()
        if not self.has_started:  # Rows under this sender's name were left by a process that has died.
            with bounded_transaction():
                results.rescue(Delivery.objects.filter(sender=self.name))
            self.has_started = True
        if now >= self._renew_at:
            self._renew(now)
            self._renew_at = now + min(limiters.RENEW_EVERY, settings.lease / 3)
        if now >= self._sweep_at:
            self._sweep_at = now + settings.sweep_every
            if lost := self._expired_leases.sweep(Delivery.objects.filter(state=State.RUNNING)):
                with bounded_transaction():
                    results.rescue(Delivery.objects.filter(id__in=lost, lease_until__lt=Now()))

    def _renew(self, started: float) -> None:
        """A claim that another sender has taken back is not renewed, and so its call can no longer start."""
        if not (held := [*self.in_flight, *self.unrecorded]):
            return
        lease = config().jobs.lease
        until: datetime = clock.now() + timedelta(seconds=lease)
        sql = f"""
            UPDATE {Delivery._meta.db_table} SET lease_until = %s
            WHERE id IN ({rows.marks(held)}) AND state = 'running' AND sender = %s RETURNING id, attempt_count
        """
        ids = [claim.delivery.id for claim in held]
        found = rows.fetch(sql, [connection.ops.adapt_datetimefield_value(until), *ids, self.name])
        renewed = {(rows.as_uuid(id), number) for id, number in found}
        for claim in held:
            if (claim.delivery.id, claim.number) in renewed:
                claim.lease_ends = started + lease


def _report(each: Finished, error: Exception) -> None:
    """Its lease is no longer renewed, so it is rescued like any that a sender has lost."""
    events.unreadable(
        error, id=str(each[0].delivery.id), upstream=each[0].route.name, error=type(error).__name__
    )


async def attempt(claim: Claim, io: IOMode) -> AttemptResult:
    """Send a claimed delivery, under the id and the trace of the request that stored it."""
    delivery, number = claim.delivery, claim.number
    id = str(delivery.id)
    with traces.resumed(
        delivery.trace, "relay.deliver", id, {"seawall.delivery_id": id, "seawall.attempt": number}
    ):
        result = await http_attempt.send(claim, io)
        if not result.withdrawn:
            outcome = result.outcome.value
            events.attempted(
                id=id, upstream=delivery.upstream, number=number, outcome=outcome, result=str(result)
            )
    return result
