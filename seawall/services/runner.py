"""Runs one service on its own thread, and tracks its health."""

import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from seawall import cancellation
from seawall.cancellation.scopes import Scope
from seawall.config import config
from seawall.errors import Cancelled, Reason
from seawall.limits.backoff import backoff
from seawall.processes.state import start_thread
from seawall.services import events
from seawall.services.calls import attempt, drop_connections, summary
from seawall.services.channel import Channel, Receiver
from seawall.services.declarations import Service
from seawall.services.leases import Lease

FIRST_PAUSE = 1.0
MAX_PAUSE = 60.0
STEADY_AFTER = 10.0  # A loop that has run this long since its last death has recovered.


class ServiceRunner:
    def __init__(self, service: Service, on_death: Callable[[str], None]) -> None:
        self.service = service
        self.active = False  # False while a singleton stands by.
        self.in_flight = 0  # Items that have left the channel and are not yet dealt with.
        self._on_death = on_death
        self._scope = Scope()
        self._lease = Lease(service.name, config().services.lease) if service.singleton else None
        self._thread: threading.Thread | None = None
        self._begun = threading.Event()
        self._deaths = 0
        self._last_error: str | None = None
        self._pending_since: float | None = None  # Since when a successful tick has been due.
        self._unhealthy_until = 0.0

    def start(self) -> None:
        self._thread = start_thread(f"service-{self.service.name}", self._run)
        self._begun.wait()

    def cancel(self) -> None:
        self._scope.cancel(Reason.SHUTDOWN)

    def ended_by(self, moment: float) -> bool:
        if self._thread is None:
            return True
        self._thread.join(max(0, moment - time.monotonic()))
        return not self._thread.is_alive()

    def trouble(self) -> str | None:
        """What a health check should say about it."""
        now, pending_since = time.monotonic(), self._pending_since
        if self._lease is not None and self._lease.trouble:
            return f"cannot reach its lease ({self._lease.trouble})"
        if now < self._unhealthy_until:
            return f"{'is restarting' if self.service.restart else 'has died'} ({self._last_error})"
        if pending_since is not None and now - pending_since > self.service.stalled_after:
            cause = f" ({self._last_error})" if self._last_error else ""
            return f"is stalled: no tick has succeeded for {now - pending_since:.0f} s{cause}"
        return None

    def _run(self) -> None:
        events.started(service=self.service.name)
        self._begun.set()
        try:
            with self._scope, suppress(Cancelled):
                self._live()
        except BaseException as error:  # Such as a process that can start no more threads.
            self._die(error)
        finally:
            drop_connections()
        events.stopped(service=self.service.name)

    def _live(self) -> None:
        while True:
            with nullcontext() if self._lease is None else self._lease.held():
                self.active = True
                try:
                    death = self._work()
                finally:
                    self.active, self._pending_since = False, None
                    drop_connections()
            if death is None:
                if self._lease is None or cancellation.cancelled():
                    return  # Otherwise a singleton has only lost its lease, and waits for it again.
            elif self.service.restart:
                self._pause_after(death)
            else:
                self._die(death)
                return

    def _work(self) -> BaseException | None:
        """Run the service. Return the error that ended it, or None if it was asked to stop."""
        if self.service.is_loop:
            return self._loop()
        with suppress(Cancelled):
            if self.service.channel is not None:
                self._read(self.service.channel)
            elif self.service.every is not None:
                self._repeat(self.service.every)
        return None

    def _loop(self) -> BaseException | None:
        started = time.monotonic()
        error = attempt(self.service.function)
        if time.monotonic() - started >= STEADY_AFTER:
            self._deaths = 0
        if not cancellation.cancelled():
            return error or RuntimeError("its function returned, but a loop must run until it is cancelled")
        if error is not None and not isinstance(error, Cancelled):
            events.failed_to_stop(error, service=self.service.name, error=summary(error))
        return None

    def _repeat(self, every: float) -> None:
        self._pending_since = time.monotonic()
        while True:
            started = time.monotonic()
            if self._tick():
                self._pending_since = time.monotonic()
            drop_connections()
            cancellation.sleep(max(0, started + every - time.monotonic()))  # Missed ticks are not made up.

    def _read(self, channel: Channel[Any]) -> None:
        receiver = Receiver(channel)
        failing_since: float | None = None  # The first failure since the last success.
        while items := receiver.take(self.service.batch or 1):
            self.in_flight = len(items)
            self._pending_since = self._pending_since or time.monotonic()
            drop_connections(keep_healthy=True)  # One may have grown old during the wait.
            if good := self._tick(items if self.service.batch else items[0]):
                self._pending_since = failing_since = None
            self.in_flight = 0
            drop_connections(keep_healthy=good)
            if good:
                continue
            failing_since = failing_since or time.monotonic()
            if time.monotonic() - failing_since > self.service.stalled_after:
                self._pending_since = failing_since
            elif not channel.waiting:  # One failed item followed by an empty channel is not a stall.
                self._pending_since = None

    def _tick(self, *arguments: Any) -> bool:
        started = time.monotonic()
        error = attempt(self.service.function, *arguments, timeout=self.service.timeout, late_fails=True)
        if error is None:
            self._last_error = None
            events.ticked(service=self.service.name, seconds=time.monotonic() - started)
            return True
        if isinstance(error, Cancelled):
            cancellation.check()  # This raises if the service is stopping, but not if the tick timed out.
        self._last_error = summary(error)
        events.failed(error, service=self.service.name, error=self._last_error)
        return False

    def _pause_after(self, death: BaseException) -> None:
        self._last_error = summary(death)
        self._deaths += 1
        pause = backoff(self._deaths, FIRST_PAUSE, MAX_PAUSE, random.random())
        self._unhealthy_until = time.monotonic() + pause + STEADY_AFTER
        then = f"It starts again in {pause:.1f} s."
        events.died(death, service=self.service.name, error=self._last_error, then=then)
        cancellation.sleep(pause)

    def _die(self, death: BaseException) -> None:
        self._last_error = summary(death)
        self._unhealthy_until = math.inf
        events.died(death, service=self.service.name, error=self._last_error, then="This process stops.")
        self._on_death(self.service.name)
