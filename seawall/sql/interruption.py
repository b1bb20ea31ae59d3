"""Cancels one running statement from another thread, and never the statement after it."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from seawall.cancellation import timers
from seawall.cancellation.scopes import Scope, Watch
from seawall.errors import Cancelled, Reason
from seawall.processes.state import start_thread

T = TypeVar("T")

# A cancel that arrives before its statement has begun is lost, so it is sent until the statement ends.
FIRST_RESEND, LAST_RESEND = 0.01, 0.5
# A server that has not reacted by then is frozen or out of reach, and its connection is dropped.
CANCEL_TIMEOUT = 2.0


class Interruption:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._driver = connection.connection
        self._running = True
        self.sent = False
        # Held across each cancel, and taken when the statement ends: no cancel is under way after that.
        self._lock = threading.Lock()

    def run(self, scope: Scope, statement: Callable[..., T], *arguments: Any) -> T:
        """A statement that finishes in spite of a cancel has happened, so its result is returned."""
        watch = Watch(self._begin)
        try:
            with watch:
                return statement(*arguments)
        except Exception as error:
            if watch.fired:
                raise Cancelled(scope.reason or Reason.DEADLINE) from error
            raise
        finally:
            if watch.fired:
                with self._lock:
                    self._running = False

    def run_health_check(self, check: Callable[[], bool]) -> bool:
        """A live server answers it at once, so it needs no cancel. A frozen one loses its connection."""
        pending: list[timers.Timer] = []

        def drop() -> None:
            with self._lock:
                if self._running:
                    self._drop()

        try:
            with Watch(lambda: pending.append(timers.call_at(time.monotonic() + CANCEL_TIMEOUT, drop))):
                return check()
        finally:
            with self._lock:
                self._running = False
            for timer in pending:
                timer.cancel()

    def _begin(self) -> None:
        start_thread("sql-cancel", self._send_cancels)  # PostgreSQL's cancel blocks while it connects.

    def _send_cancels(self) -> None:
        give_up_at, pause = time.monotonic() + CANCEL_TIMEOUT, FIRST_RESEND
        while True:
            with self._lock:
                if not self._running:
                    return
                self.sent = True
                if self._connection.vendor == "sqlite":
                    with suppress(self._connection.Database.Error):
                        self._driver.interrupt()
                elif not self._cancel_on_server(give_up_at - time.monotonic()):
                    self._drop()  # The cancel may yet arrive, so the connection must run nothing more.
                    return
            time.sleep(pause)
            pause = min(2 * pause, LAST_RESEND)

    def _cancel_on_server(self, timeout: float) -> bool:
        if timeout <= 0:
            return False
        try:
            if hasattr(self._driver, "cancel_safe"):
                self._driver.cancel_safe(timeout=timeout)
            else:  # psycopg2
                self._driver.cancel()
        except (self._connection.Database.Error, OSError):
            return False
        return True

    def _drop(self) -> None:
        with (
            suppress(self._connection.Database.Error, OSError),
            socket.socket(fileno=os.dup(self._driver.fileno())) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)
        self._connection.errors_occurred = True  # Django then tests it before the next request uses it.
