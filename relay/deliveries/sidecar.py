"""Runs the sender beside each worker's pool, and in tests."""

import math
import time
from contextlib import suppress
from datetime import timedelta
from queue import Empty, SimpleQueue

import uvloop
from django.db.models import F

from jobs.sidecars import Sidecar, Worker
from relay import events
from relay.deliveries import wakeups
from relay.deliveries.http_attempt import AttemptResult, Claim
from relay.deliveries.sender import Sender, attempt
from relay.deliveries.states import Outcome, State
from relay.deliveries.stepping import LAST_WRITE, Stepper
from relay.models import Delivery, Endpoint, Limiter, Turn
from relay.routes import route_names
from relay.webhooks.sending import loop as webhook_loop
from seawall.cancellation.io_modes import ASYNC, SYNC, start_task
from seawall.limits import rates
from seawall.processes.state import start_thread


class SenderSidecar(Sidecar):
    name = "delivery sender"

    def is_needed(self) -> bool:
        return bool(route_names())

    def has_stored_work(self) -> bool:
        return Endpoint.objects.exists()

    def run(self, worker: Worker) -> None:
        _Loop(worker).run()

    def drain(self, ahead: timedelta) -> int:
        sender, attempts = Sender("test"), 0
        queues = set(Delivery.objects.filter(state=State.PENDING).values_list("queue", flat=True))
        while (claimed := sender.step(queues, ahead)) or sender.has_more:
            for claim in claimed:
                sender.finished(claim, result := SYNC.run(attempt(claim, SYNC)))
                attempts += not result.withdrawn
        return attempts + webhook_loop.drain(ahead)

    def advance(self, step: timedelta) -> None:
        pending = Delivery.objects.filter(state=State.PENDING)
        webhook_loop.advance(step)
        Turn.objects.update(place=F("place") - step)
        pending.update(**{name: F(name) - step for name in ("run_at", "due_at", "failed_at")})
        times = ("failing_since", "failed_at", "succeeded_at", "probe_at", "risk_at")
        Limiter.objects.update(**{name: F(name) - step for name in times})
        for limiter in Limiter.objects.all():
            limiter.starts = rates.aged(limiter.starts, step.total_seconds())
            limiter.save(update_fields=["starts"])


class _Loop:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._sender = Sender(worker.name)
        self._calls = uvloop.new_event_loop()
        self._inbox: SimpleQueue[tuple[Claim, AttemptResult] | None] = SimpleQueue()  # None is a wake-up.
        self._recheck_at = math.inf
        self._is_woken = False
        self._messages = webhook_loop.DispatchLoop(worker, self._calls)

    def run(self) -> None:
        worker, sender, messages, stepper = self._worker, self._sender, self._messages, Stepper()
        start_thread("deliveries", self._calls.run_forever)

        def wake() -> None:
            self._inbox.put(None)
            messages.wake()

        wakeups.listen(wake)  # A process has one listener for a topic.
        while not worker.stopping or sender.in_flight or sender.unrecorded:
            if time.monotonic() >= worker.kills_at - LAST_WRITE:
                sender.give_up()
                break
            if claimed := stepper.take(self._step):
                self._calls.call_soon_threadsafe(self._start, claimed)
            self._wait()
        messages.join()

    def _step(self) -> list[Claim]:
        queues, look = () if self._worker.stopping else self._worker.queues, self._is_woken
        self._is_woken = False
        if self._sender.has_started:  # It has rescued all that was running under the name that the two share.
            self._messages.look_for_work()
        claimed = self._sender.step(queues, look=look)
        if self._sender.saw_messages:
            self._messages.start()
        return claimed

    def _wait(self) -> None:
        """Wait until a call ends, a delivery is stored or a poll is due. Then drain the inbox."""
        timeout = max(0, min(self._sender.next_step_at, self._recheck_at) - time.monotonic())
        with suppress(Empty):
            while True:
                if finished := self._inbox.get(timeout=timeout):
                    self._sender.finished(*finished)
                else:
                    self._is_woken, self._recheck_at = True, time.monotonic() + wakeups.MIN_INTERVAL
                timeout = 0
        if time.monotonic() >= self._recheck_at:
            self._is_woken, self._recheck_at = True, math.inf

    def _start(self, claimed: list[Claim]) -> None:
        for claim in claimed:
            start_task(self._send(claim))

    async def _send(self, claim: Claim) -> None:
        monitor, number = self._worker.task_events, claim.number
        task_id = f"{claim.delivery.id}.{number}"
        monitor.started("relay.deliver", task_id, number, upstream=claim.route.name)
        try:
            result = await attempt(claim, ASYNC)
        except BaseException as error:  # Without a result, its lease would be renewed for ever.
            events.sender_failed(error, error=type(error).__name__)
            result = AttemptResult(Outcome.UNCERTAIN, error=type(error).__name__[:100])
        self._inbox.put((claim, result))
        if result.outcome == Outcome.ACCEPTED:
            monitor.add("succeeded", task_id, result=repr(str(result)), runtime=result.duration)
        else:
            event = "retried" if result.withdrawn else "failed"
            monitor.add(event, task_id, exception=str(result), traceback="")
