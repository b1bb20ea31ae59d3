"""Sends a slow read again without giving up on the first, and takes whichever answers first."""

import contextvars
import copy
import threading
import time
from concurrent.futures import Future

from requests import Response

from outbound import events
from outbound.call import Call, Send
from outbound.retry_policy import SAFE_METHODS, is_failure
from seawall import Cancelled
from seawall.cancellation import timers, waiting
from seawall.cancellation.scopes import Scope, current
from seawall.config.upstreams import HedgeConfig
from seawall.errors import Reason
from seawall.processes.state import start_thread


def hedge(call: Call, send: Send) -> Response:
    request, policy = call.request, call.policy.hedge
    if policy is None or request.method not in SAFE_METHODS or request.body is not None or call.stream:
        return send(call)
    return _Race(call, send, policy).run()


class _Race:
    """The first attempt runs on the caller's thread, so a call that is quick enough starts no other."""

    def __init__(self, call: Call, send: Send, policy: HedgeConfig) -> None:
        self._call = call
        self._send = send
        self._policy = policy
        self._context = contextvars.copy_context()
        self._scope = Scope(parent=current.get())  # Cancelled to stop the losers.
        self._result: Future[Response] = Future()
        self._running = 1
        self._lock = threading.Lock()

    def run(self) -> Response:
        now, policy = time.monotonic(), self._policy
        alarms = [timers.call_at(now + policy.delay * n, self._hedge) for n in range(1, policy.hedges + 1)]
        try:
            self._attempt(self._call)
            if not self._result.done():
                waiting.wait(self._result)
            return self._result.result()
        finally:
            for alarm in alarms:
                alarm.cancel()
            self._scope.cancel(Reason.ABANDONED)

    def _hedge(self) -> None:
        client, retry = self._call.client, self._call.policy.retry
        with self._lock:
            if self._result.done() or self._scope.reason:
                return
            # A hedge is extra load like a retry, and takes a place like any call.
            if (retry is None or retry.budget is not None) and not client.retry_budget.spend(
                time.monotonic()
            ):
                return
            if client.permits is not None and not client.permits.try_acquire():
                return
            self._running += 1
        start_thread("hedge", lambda: self._context.copy().run(self._extra_attempt))

    def _extra_attempt(self) -> None:
        try:
            events.hedged(upstream=self._call.client.name)
            self._attempt(copy.copy(self._call))
        finally:
            if self._call.client.permits is not None:
                self._call.client.permits.release()

    def _attempt(self, call: Call) -> None:
        outcome: Response | BaseException
        try:
            with Scope(parent=self._scope):
                outcome = self._send(call)
        except (Exception, Cancelled) as error:
            outcome = error
        won = isinstance(outcome, Response) and not is_failure(outcome.status_code)
        with self._lock:
            self._running -= 1
            if call is self._call:
                self._first = outcome
            if self._result.done() or not (won or self._running == 0):
                return
            # If all fail, the first attempt speaks for them: a hedge may only have met an open circuit.
            final = outcome if won else self._first
            if isinstance(final, Response):
                self._result.set_result(final)
            else:
                self._result.set_exception(final)
        self._scope.cancel(Reason.ABANDONED)
