"""A sender: one thread claims and records deliveries in batches, and an event loop makes the calls."""

import time
from collections.abc import Collection
from datetime import timedelta

from django.db.models.functions import Now

from relay import events
from relay.deliveries import claims, legacy, ordering, sending, transitions
from relay.deliveries.claims import Destination
from relay.deliveries.sending import LOST, WITHDRAWN, AttemptResult, Claim
from relay.deliveries.states import State
from relay.models import Delivery
from relay.routes import routes
from seawall.cancellation.io_modes import IOMode
from seawall.config import config
from seawall.sql import clock
from seawall.sql.leases import ExpiredLeases
from seawall.sql.transactions import bounded_transaction
from seawall.telemetry import traces

RETRY_LOCK_AFTER = 0.01  # Seconds to wait when another sender has locked an upstream's limiter.


class Sender:
    """Claims due deliveries and records their results. It is not thread-safe."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.destinations = {route.name: Destination(route) for route in routes()}
        self.in_flight: set[Claim] = set()
        self.unrecorded: dict[Claim, AttemptResult] = {}  # Results stay here through a database outage.
        self._stepped_at = self._poll_at = 0.0
        self._expired_leases = ExpiredLeases()
        self._renew_at = self._sweep_at = self._take_over_at = self._release_keys_at = 0.0
        self._has_started = False

    @property
    def next_step_at(self) -> float:
        """When the next step is due, on the monotonic clock, unless something happens before."""
        waits = [it.not_before for it in self.destinations.values() if it.not_before > self._stepped_at]
        return min(self._poll_at, self._renew_at, *waits)

    def finished(self, claim: Claim, result: AttemptResult) -> None:
        self.in_flight.remove(claim)
        self.unrecorded[claim] = result
        destination = self.destinations[claim.route.name]
        destination.in_flight -= 1
        if result.withdrawn:
            destination.refunds.append(claim.counted_at)
            # Wait a little to avoid a busy loop, but not so long that a circuit's reset goes unnoticed.
            settings = config().jobs
            wait = min(result.retry_after or settings.poll_every, settings.sweep_every)
            if not result.steps_aside:
                destination.not_before = time.monotonic() + wait
        else:
            destination.timing_out, destination.needs_sync = result.timed_out, True

    def step(self, queues: Collection[str], ahead: timedelta | None = None) -> list[Claim]:
        """Record the calls that have finished and claim the next ones, in one transaction."""
        self._maintain()
        started = time.monotonic()
        self._stepped_at, self._poll_at = started, started + config().jobs.poll_every
        release_keys = any(claim.delivery.in_line for claim in self.unrecorded)
        if not release_keys and (started >= self._release_keys_at or ahead is not None):
            self._release_keys_at = started + config().jobs.poll_every
            # Not `exists()`, which drops the ordering. PostgreSQL may then read the whole table.
            release_keys = ordering.ended_with_keys().values_list("finished_at").first() is not None
        by = None if ahead is None else clock.now() + ahead
        if not (self.unrecorded or release_keys or claims.due(self.destinations.values(), queues, by)):
            return []
        claimed: list[Claim] = []
        try:
            with bounded_transaction(index_scans=True):
                now = clock.now()
                if self.unrecorded:
                    transitions.record(self.unrecorded, now)
                if release_keys:
                    self._release_keys()
                    now = clock.now()
                by = now + (ahead or timedelta())
                if wanted := claims.due(self.destinations.values(), queues, by):
                    free_slots = claims.MAX_CALLS - len(self.in_flight)
                    claimed, contended = claims.claim(wanted, self.name, free_slots, now, by)
                    if contended:
                        self._poll_at = time.monotonic() + RETRY_LOCK_AFTER
        except Exception:
            self.unrecorded |= dict.fromkeys(claimed, WITHDRAWN)  # The commit may have gone through.
            raise
        self.unrecorded = {}
        self.in_flight.update(claimed)
        for claim in claimed:
            self.destinations[claim.route.name].in_flight += 1
        return claimed

    def give_up(self) -> None:
        """Stop waiting for the calls in flight, because this process is about to be killed."""
        for claim in list(self.in_flight):
            self.finished(claim, LOST)
        self.step(queues=())

    def _release_keys(self) -> None:
        names = set(ordering.ended_with_keys().values_list("upstream", flat=True)[: ordering.BATCH])
        if unknown := names - self.destinations.keys():  # Such as one that the configuration no longer has.
            claims.create_limiters(unknown)
        ordering.release_keys(locked := claims.lock_limiters(names))
        if len(locked) < len(names):
            self._release_keys_at, self._poll_at = 0, time.monotonic() + RETRY_LOCK_AFTER

    def _maintain(self) -> None:
        settings, now = config().jobs, time.monotonic()
        running = Delivery.objects.filter(state=State.RUNNING)
        if not self._has_started:  # Rows under this sender's name were left by a process that has died.
            with bounded_transaction():
                transitions.rescue(running.filter(sender=self.name))
            self._has_started = True
        if now >= self._renew_at:
            if self.in_flight or self.unrecorded:
                running.filter(sender=self.name).update(lease_until=Now() + timedelta(seconds=settings.lease))
            self._renew_at = now + settings.lease / 3
        if now >= self._sweep_at:
            self._sweep_at = now + settings.sweep_every
            claims.create_limiters(self.destinations)
            if lost := self._expired_leases.sweep(running):
                with bounded_transaction():
                    transitions.rescue(running.filter(id__in=lost, lease_until__lt=Now()))
        if now >= self._take_over_at:
            self._take_over_at = now + settings.sweep_every
            if legacy.take_over_a_batch():
                self._take_over_at = now


async def attempt(claim: Claim, io: IOMode) -> AttemptResult:
    """Send a claimed delivery, under the id and the trace of the request that stored it."""
    delivery, number = claim.delivery, claim.attempt.number
    id = str(delivery.id)
    with traces.resumed(
        delivery.trace, "relay.deliver", id, {"seawall.delivery_id": id, "seawall.attempt": number}
    ):
        result = await sending.send(claim.route, delivery, io)
        if not result.withdrawn:
            outcome = result.outcome.value
            events.attempted(
                id=id, upstream=delivery.upstream, number=number, outcome=outcome, result=str(result)
            )
    return result
