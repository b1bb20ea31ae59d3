"""Runs checks concurrently. Each has one run in flight at most, so a hung one cannot pile up threads."""

import asyncio
import inspect
import re
import threading
import time
from collections.abc import Awaitable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from asgiref.sync import async_to_sync
from django.db import Error, connections
from health_check.base import HealthCheck

from health import events
from health.results import CheckResult, Status, describe, status_of
from seawall import cancellation
from seawall.cancellation import timers, waiting
from seawall.cancellation.scopes import Scope
from seawall.config import config
from seawall.errors import Cancelled
from seawall.health_checks import Check, CheckFailed
from seawall.processes.state import per_process, start_thread
from seawall.telemetry import sentry

_RETURNED_FALSE = "The check returned False."

NEW_CAUSE_EVERY = 10.0  # A changed error is logged at most this often, as its text may differ in each run.


class _Logged(NamedTuple):
    status: Status
    cause: str
    at: float


class CheckRunner:
    def __init__(self, *, log_changes: bool = True) -> None:
        self._log_changes = log_changes
        self._lock = threading.Lock()
        self._in_flight: dict[str, Future[CheckResult]] = {}
        self._last: dict[str, _Logged] = {}
        self._good_until: dict[str, float] = {}

    def run(self, checks: Iterable[Check]) -> list[CheckResult]:
        """Run the checks at the same time. This takes at most their longest timeout."""
        results = [self.start(check) for check in checks]
        for result in results:
            waiting.wait(result)
        return [result.result() for result in results]

    @property
    def busy(self) -> bool:
        """Whether a check is running, perhaps long after its timeout."""
        return bool(self._in_flight)

    def is_due(self, check: Check) -> bool:
        return time.monotonic() >= self._good_until.get(check.name, 0)

    def start(self, check: Check) -> Future[CheckResult]:
        if not check.instant:
            return self._join(check)
        # An instant check never joins a run in flight, which may have read the state before it changed.
        started = time.monotonic()
        result: Future[CheckResult] = Future()
        result.set_result(self._record(check, _call_instant(check.target), started))
        return result

    def _join(self, check: Check) -> Future[CheckResult]:
        """Start a run or share the one in flight. A timed-out run fails callers until its thread ends."""
        with self._lock:
            if check.name not in self._in_flight:
                result: Future[CheckResult] = Future()
                start_thread(f"check-{check.name}", partial(self._work, check, result, time.monotonic()))
                self._in_flight[check.name] = result
            return self._in_flight[check.name]

    def _work(self, check: Check, result: Future[CheckResult], started: float) -> None:
        """Run the check on this thread.

        Its timeout counts from `started`, the time of the request, because starting a thread can be slow.
        """
        timeout = check.timeout or config().health.timeout
        too_slow = CheckFailed(f"No answer within {timeout:g} s.")
        first = threading.Lock()

        def settle(error: BaseException | None) -> None:
            if first.acquire(blocking=False):
                result.set_result(self._record(check, error, started))

        timer = timers.call_at(started + timeout, partial(settle, too_slow))
        error = _call_with_timeout(check.target, timeout)
        timer.cancel()
        # Remove the run first, so that a caller who sees its result and asks again starts a new one.
        with self._lock:
            del self._in_flight[check.name]
        late = time.monotonic() >= started + timeout
        settle(too_slow if late or isinstance(error, Cancelled) else error)

    def _record(self, check: Check, error: BaseException | None, started: float) -> CheckResult:
        status = status_of(error, critical=check.critical or check.name in config().health.critical)
        result = CheckResult(check.name, status, describe(error), round(time.monotonic() - started, 4))
        self._good_until[check.name] = started + check.good_for if error is None else 0
        if self._log_changes:
            self._log_change(result)
        return result

    def _log_change(self, result: CheckResult) -> None:
        # Digits are ignored, so that a growing age in the message does not count as a new cause.
        new = _Logged(result.status, re.sub(r"\d+", "", result.detail), time.monotonic())
        with self._lock:
            old = self._last.get(result.name, _Logged(Status.HEALTHY, "", 0))
            if new.status is old.status and (new.cause == old.cause or new.at - old.at < NEW_CAUSE_EVERY):
                return
            self._last[result.name] = new
        if result.status is Status.HEALTHY:
            events.recovered(check=result.name)
        else:
            events.failing(check=result.name, status=result.status.value, detail=result.detail)


def _call_instant(target: Any) -> Exception | None:
    try:
        return CheckFailed(_RETURNED_FALSE) if target() is False else None
    except Exception as error:
        return error


def _call_with_timeout(target: Any, timeout: float) -> BaseException | None:
    try:
        with Scope(timeout), sentry.untraced():
            if isinstance(target, type):
                target = target()
            outcome = target.run() if isinstance(target, HealthCheck) else target()
            if inspect.isawaitable(outcome):
                outcome = async_to_sync(_until_deadline)(outcome)
            if outcome is False:
                raise CheckFailed(_RETURNED_FALSE)
    except BaseException as error:
        return error
    finally:
        with suppress(Error):
            connections.close_all()  # They belong to this thread, which ends here.
    return None


async def _until_deadline(work: Awaitable[object]) -> object:
    async with asyncio.timeout(cancellation.remaining()):
        return await work


runner = per_process(CheckRunner)
