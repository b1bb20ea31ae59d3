"""Sends a slow read again without giving up on the first, and takes whichever answers first."""

import threading
import time
from concurrent.futures import Future
from dataclasses import replace

from requests import Response

from outbound import events
from outbound.causes import Phase
from outbound.config import HedgeConfig
from outbound.pipeline.call import AsyncSend, Call
from outbound.pipeline.progress import Progress
from outbound.pipeline.retry_policy import SAFE_METHODS, is_failure
from seawall import Cancelled
from seawall.cancellation import timers
from seawall.cancellation.scopes import Scope, current
from seawall.errors import Reason


async def hedge(call: Call, send: AsyncSend) -> Response:
    request, policy = call.request, call.policy.hedge
    streamed = call.options.stream and not call.options.load_small
    if policy is None or request.method not in SAFE_METHODS or request.body is not None or streamed:
        return await send(call)
    return await _Race(call, send, policy).run()


class _Race:
    """The first attempt runs on the caller's thread or task, so a quick call starts no other."""

    def __init__(self, call: Call, send: AsyncSend, policy: HedgeConfig) -> None:
        self._call = call
        self._send = send
        self._policy = policy
        self._spawn = call.io.spawner("hedge")
        self._scope = Scope(parent=current.get())  # Cancelled to stop the losers.
        self._first: Response | BaseException | None = None
        self._result: Future[Response] = Future()
        self._running = 1
        self._hedges: list[Progress] = []
        self._lock = threading.Lock()

    async def run(self) -> Response:
        now, policy = time.monotonic(), self._policy
        alarms = [timers.call_at(now + policy.delay * n, self._hedge) for n in range(1, policy.hedges + 1)]
        try:
            await self._attempt(self._call)
            if not self._result.done():
                await self._call.io.wait(self._result)
            return self._result.result()
        except BaseException:
            self._result.add_done_callback(_close_unwanted)
            raise
        finally:
            for alarm in alarms:
                alarm.cancel()
            self._scope.cancel(Reason.ABANDONED)
            self._call.progress.sent |= any(progress.sent for progress in self._hedges)

    def _hedge(self) -> None:
        self._spawn(self._extra_attempt())

    async def _extra_attempt(self) -> None:
        # The place is taken here and not by the timer, because a loop that is ending may never start this.
        if not self._admit():
            return
        try:
            # Each attempt has a phase of its own, which names the cause of its failure.
            self._hedges.append(progress := replace(self._call.progress, phase=Phase.QUEUE))
            events.hedged(upstream=self._call.client.name)
            await self._attempt(replace(self._call, progress=progress))
        finally:
            if self._call.client.permits is not None:
                self._call.client.permits.release()

    def _admit(self) -> bool:
        client, retry = self._call.client, self._call.policy.retry
        with self._lock:
            if self._result.done() or self._scope.reason:
                return False
            # A hedge is extra load like a retry, and takes a place like any call.
            has_budget = retry is None or retry.budget is not None
            if has_budget and not client.retry_budget.spend(time.monotonic()):
                return False
            if client.permits is not None and not client.permits.try_acquire():
                return False
            self._running += 1
            return True

    async def _attempt(self, call: Call) -> None:
        outcome: Response | BaseException
        try:
            with Scope(parent=self._scope):
                outcome = await self._send(call)
        except (Exception, Cancelled) as error:
            outcome = error
        won = isinstance(outcome, Response) and not is_failure(outcome.status_code)
        losers: list[Response | BaseException | None]
        with self._lock:
            self._running -= 1
            if call is self._call:
                self._first = outcome
            if not self._result.done() and (won or self._running == 0):
                # If all fail, the first attempt speaks for them: a hedge may only have met an open circuit.
                final = outcome if won or self._first is None else self._first
                if isinstance(final, Response):
                    self._result.set_result(final)
                else:
                    self._result.set_exception(final)
            if not self._result.done():
                losers = [] if outcome is self._first else [outcome]
            else:
                winner = self._result.exception() or self._result.result()
                losers = [each for each in (outcome, self._first) if each not in (winner, None)]
        for loser in losers:
            if isinstance(loser, Response):
                loser.close()
        if self._result.done():
            self._scope.cancel(Reason.ABANDONED)


def _close_unwanted(result: Future[Response]) -> None:
    if result.exception() is None:
        result.result().close()
