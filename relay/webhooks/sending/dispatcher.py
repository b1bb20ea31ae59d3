"""Claims and records the deliveries of messages, in batches. It runs beside each `Sender`, in its process.

Messages go by age, since there may be too many endpoints to look at each.
"""

import time
from collections.abc import Collection, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any

from jobs.sql import batches
from relay.config import config
from relay.deliveries import transitions
from relay.deliveries.http_attempt import AttemptResult
from relay.deliveries.states import State
from relay.models import Attempt, Message
from relay.webhooks.sending import circuit, endpoints, parking, recording, tables
from relay.webhooks.sending.attempts import Claim
from seawall.sql import clock
from seawall.sql.transactions import bounded_transaction

STEP_SIZE = 64
# Calls that are older than `SLOW_AFTER` seconds only wait, so they count towards the second limit alone.
MAX_FRESH_CALLS, MAX_CALLS, SLOW_AFTER = 192, 2048, 1.0
MAX_BODIES_SIZE = 64 * 1024**2  # Of the calls in flight.


class Dispatcher:
    """It is not thread-safe. A lease outlasts its call, so none is renewed. `Sender` rescues them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.in_flight: set[Claim] = set()
        self.unrecorded: dict[Claim, AttemptResult] = {}  # Results stay here through a database outage.
        self.has_more = False
        self._look_at = 0.0

    def finished(self, claim: Claim, result: AttemptResult) -> None:
        self.in_flight.remove(claim)
        self.unrecorded[claim] = result

    def step(self, queues: Collection[str], ahead: timedelta = timedelta()) -> list[Claim]:
        """Record calls that have finished, and claim the next ones."""
        self.has_more = False
        if finished := list(islice(self.unrecorded.items(), 2 * STEP_SIZE)):
            with bounded_transaction(index_scans=True):
                recorded = recording.record(finished, clock.now(), ahead)
            for claim, _ in finished:  # One whose endpoint was locked goes to the back.
                result = self.unrecorded.pop(claim)
                if claim not in recorded:
                    self.unrecorded[claim] = result
            self.has_more = bool(recorded and self.unrecorded)
        if not queues:
            return []
        if ahead or time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + config().jobs.poll_every
            if parking.look_at_parked(ahead) == parking.BATCH:
                self._look_at, self.has_more = 0, True
        if (room := self._room()) <= 0 or not (queues := tables.with_work(queues, ahead)):
            return []
        with bounded_transaction(index_scans=True):
            claims = self._claim(queues, room, ahead)
        self.in_flight.update(claims)
        return claims

    def _room(self) -> int:
        if (
            sum({claim.delivery.message_id: len(claim.body) for claim in self.in_flight}.values())
            > MAX_BODIES_SIZE
        ):
            return 0
        since = time.monotonic() - SLOW_AFTER
        fresh = sum(claim.started > since for claim in self.in_flight) + len(self.unrecorded)
        return min(STEP_SIZE, MAX_FRESH_CALLS - fresh, MAX_CALLS - len(self.in_flight))

    def _claim(self, queues: Sequence[str], room: int, ahead: timedelta) -> list[Claim]:
        settings, now = config().webhooks.endpoints, clock.now()
        due = [each for queue in queues for each in tables.due(queue, -(-room // len(queues)), now + ahead)]
        locked, missing = tables.lock({each.endpoint_id for each in due})
        running, started, full = tables.running(locked), [], set()
        for delivery in due:
            endpoint, delivery.awaits_recovery = locked.get(delivery.endpoint_id), False
            if delivery.endpoint_id in missing:
                transitions.move(delivery, State.CANCELLED, "The endpoint was deleted")
            elif endpoint is None:  # Another transaction has it, which must not hold up those behind.
                delivery.run_at = now + timedelta(seconds=config().jobs.poll_every / 4)
            elif not endpoint.is_enabled:
                transitions.move(delivery, State.FAILED, endpoints.DISABLED)
            elif (delivery.run_at or now) >= recording.given_up_at(delivery):
                recording.give_up(delivery)
            elif running[endpoint.id] < circuit.room(endpoint, settings.concurrency, now + ahead):
                running[endpoint.id] += 1
                started.append(delivery)
                delivery.state, delivery.sender = State.RUNNING, self.name
                delivery.attempt_count += 1
                delivery.lease_until = now + timedelta(seconds=settings.timeout + config().jobs.lease)
            else:
                full.add(endpoint.id)
        batches.update(due, tables.CHANGING)
        for id in full:
            parking.park(locked[id], now, ahead)
        self.has_more |= len(due) >= room or bool(full)
        if not started:
            return []
        batches.insert([Attempt(delivery_id=each.id, number=each.attempt_count) for each in started])
        bodies = Message.objects.filter(id__in={each.message_id for each in started}).values_list(
            "id", "body"
        )
        by_id: dict[Any, bytes] = {id: bytes(body) for id, body in bodies}
        return [
            Claim(it, locked[it.endpoint_id].sealed, by_id[it.message_id], time.monotonic()) for it in started
        ]
