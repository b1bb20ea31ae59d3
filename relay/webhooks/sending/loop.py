"""Runs a dispatcher in the sender's process, on a thread of its own, so that no fan-out delays a delivery."""

import asyncio
import threading
import time
from contextlib import suppress
from datetime import timedelta
from queue import Empty, SimpleQueue

from django.db.models import F

from jobs.sidecars import Worker
from relay import events
from relay.config import config
from relay.deliveries import wakeups
from relay.deliveries.http_attempt import LOST, AttemptResult
from relay.deliveries.states import State
from relay.deliveries.stepping import LAST_WRITE, Stepper
from relay.models import TO_ENDPOINTS, Delivery, Endpoint
from relay.webhooks.sending import attempts
from relay.webhooks.sending.attempts import Claim
from relay.webhooks.sending.dispatcher import MAX_CALLS, Dispatcher
from seawall.cancellation.io_modes import ASYNC, SYNC, IOMode, start_task
from seawall.processes.descriptors import raise_descriptor_limit
from seawall.processes.state import start_thread
from seawall.telemetry import traces

GATHER_FOR = 0.005  # After a call has ended, so that one step records several.


class DispatchLoop:
    def __init__(self, worker: Worker, calls: asyncio.AbstractEventLoop) -> None:
        self._worker, self._calls = worker, calls
        self._dispatcher = Dispatcher(worker.name)
        self._inbox: SimpleQueue[tuple[Claim, AttemptResult] | None] = SimpleQueue()  # None is a wake-up.
        self._stepper = Stepper()
        self._thread: threading.Thread | None = None
        self._look_at = 0.0

    def start(self) -> None:
        """It waits for a first message, so that other sites are spared its connection and its polls."""
        self._thread = self._thread or start_thread("webhooks", self._run)

    def look_for_work(self) -> None:
        """The sender sees only the messages that are due, and not those that are parked."""
        if self._thread is None and time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + config().jobs.poll_every
            if Delivery.objects.filter(upstream=TO_ENDPOINTS).exists():
                self.start()

    def join(self) -> None:
        if self._thread:
            self._thread.join(max(0, self._worker.kills_at - time.monotonic()))

    def wake(self) -> None:
        self._inbox.put(None)

    def _run(self) -> None:
        worker, dispatcher = self._worker, self._dispatcher
        raise_descriptor_limit(4 * MAX_CALLS)
        while not worker.stopping or dispatcher.in_flight or dispatcher.unrecorded:
            if time.monotonic() >= worker.kills_at - LAST_WRITE:
                return  # Their leases run out, and another sender sends them again.
            self._step()
            self._wait()

    def _step(self) -> None:
        queues = () if self._worker.stopping else self._worker.queues
        if claimed := self._stepper.take(lambda: self._dispatcher.step(queues)):
            self._calls.call_soon_threadsafe(lambda: [start_task(self._send(claim)) for claim in claimed])

    def _wait(self) -> None:
        timeout = 0 if self._dispatcher.has_more else config().jobs.poll_every
        with suppress(Empty):
            while True:
                if finished := self._inbox.get(timeout=timeout):
                    self._dispatcher.finished(*finished)
                if timeout:
                    time.sleep(GATHER_FOR if finished else wakeups.MIN_INTERVAL)
                timeout = 0

    async def _send(self, claim: Claim) -> None:
        try:
            result = await _attempt(claim, ASYNC)
        except BaseException as error:
            events.sender_failed(error, error=type(error).__name__)
            result = LOST
        self._inbox.put((claim, result))


async def _attempt(claim: Claim, io: IOMode) -> AttemptResult:
    delivery, id = claim.delivery, str(claim.delivery.id)
    with traces.resumed(delivery.trace, "webhooks.send", id, {"seawall.delivery_id": id}):
        result = await attempts.send(claim, io)
        events.message_attempted(id=id, number=delivery.attempt_count, outcome=result.outcome.value)
    return result


def drain(ahead: timedelta) -> int:
    """For tests: send what is due within `ahead`, in this thread."""
    pending = Delivery.objects.filter(upstream=TO_ENDPOINTS, state=State.PENDING)
    dispatcher, count = Dispatcher("test"), 0
    queues = set(pending.values_list("queue", flat=True))
    while (claimed := dispatcher.step(queues, ahead)) or dispatcher.has_more:
        for claim in claimed:
            dispatcher.finished(claim, SYNC.run(_attempt(claim, SYNC)))
        count += len(claimed)
        # Retries within `ahead` would be due at once, without end. So only the first calls start early.
        ahead = timedelta() if claimed else ahead
    return count


def advance(step: timedelta) -> None:
    """For the test clock."""
    Endpoint.objects.update(
        **{name: F(name) - step for name in ("failing_since", "failed_at", "probe_at", "look_at")}
    )
