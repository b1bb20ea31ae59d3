"""Operators' decisions as each process knows them. A thread reads the rows, so no call runs SQL."""

import threading
import time
from concurrent.futures import Future
from enum import StrEnum
from typing import Any, NamedTuple

from django.apps import apps
from django.db import DatabaseError, connections

from outbound import events
from outbound.breaker.circuits import circuits
from seawall import packages
from seawall.cancellation.io_modes import IOMode
from seawall.processes.state import per_process, start_thread
from seawall.redis import pubsub, redis_client
from seawall.telemetry import sentry

TOPIC = "outbound.steering"
READ_EVERY = 30.0
READ_EVERY_WITHOUT_REDIS = 2.0
FIRST_READ_WITHIN = 0.5


class Mode(StrEnum):
    AUTOMATIC = "automatic"
    FORCED_OPEN = "forced-open"
    OBSERVE_ONLY = "observe-only"


class Decisions(NamedTuple):
    mode: Mode = Mode.AUTOMATIC
    resets: int = 0
    fault: dict[str, Any] | None = None
    fault_until: float = 0  # Unix time.


_NONE = Decisions()


class OverridesReader:
    def __init__(self) -> None:
        self._decisions: dict[str, Decisions] | None = None
        self._first_read: Future[None] = Future()
        self._wait_until = 0.0
        self._changed = threading.Event()
        self._closed = False
        self._complained = False
        if packages.is_installed("outbound"):
            pubsub().subscribe(TOPIC, lambda _: self._changed.set(), on_gap=self._changed.set)
            self._wait_until = time.monotonic() + FIRST_READ_WITHIN
            start_thread("overrides", self._run)

    async def of(self, upstream: str, io: IOMode) -> Decisions:
        if self._decisions is None and (timeout := self._wait_until - time.monotonic()) > 0:
            await io.wait(self._first_read, timeout)  # A forced-open circuit holds from the first call.
        return (self._decisions or {}).get(upstream, _NONE)

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def _run(self) -> None:
        while not self._closed:
            self._changed.clear()
            read_at, succeeded = time.monotonic(), self._read()
            if not self._first_read.done():
                self._first_read.set_result(None)
            while not self._changed.wait(READ_EVERY_WITHOUT_REDIS):
                if not (succeeded and redis_client().up) or time.monotonic() - read_at > READ_EVERY:
                    break

    def _read(self) -> bool:
        try:
            with sentry.untraced():
                rows = list(apps.get_model("seawall_outbound", "Steering").objects.all())
        except Exception as error:  # Test runners that forbid the database raise errors of their own.
            if isinstance(error, DatabaseError) and not self._complained:
                events.overrides_unread(error=type(error).__name__)
            self._complained = True
            return False
        finally:
            connections.close_all()  # These reads are rare, so do not keep a connection for them.
        self._complained = False
        before = self._decisions
        decisions = {row.upstream: decisions_in(row) for row in rows}
        for upstream, decided in decisions.items():
            if before is not None and decided.resets != before.get(upstream, _NONE).resets:
                circuits().reset(upstream)
        self._decisions = decisions
        return True


def decisions_in(row: Any) -> Decisions:
    mode = Mode(row.mode) if row.mode in list(Mode) else Mode.AUTOMATIC
    return Decisions(mode, row.resets, row.fault, row.fault_until.timestamp() if row.fault_until else 0)


_reader = per_process(OverridesReader)


async def overrides_of(upstream: str, io: IOMode) -> Decisions:
    return await (_reader.value or await io.shared_io(_reader)).of(upstream, io)
