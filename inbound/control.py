"""Cancels a request at its deadline or when its client disconnects, unless its view has written."""

import math
import threading
import time
from collections.abc import Callable, Collection
from contextvars import ContextVar

from seawall import cancellation
from seawall.cancellation import interrupts
from seawall.cancellation.scopes import Scope
from seawall.errors import Reason
from seawall.telemetry import request_ids

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})


class Control:
    def __init__(self, method: str, deadline: float | None, parent: Scope | None = None) -> None:
        self.scope = Scope(deadline, parent)
        self.request_id = request_ids.current.get()
        self.safe = method in SAFE_METHODS
        self.wrote = False
        self.outer_transactions: Collection[object] = ()
        self._cancels_on_disconnect = self.safe
        self.left_at: float | None = None  # When the client disconnected.
        self._is_streaming = False
        self._keeps_deadline = False
        self._release_tasks: list[Callable[[], None]] = []
        self._lock = threading.RLock()

    @property
    def is_unsafe_to_repeat(self) -> bool:
        return self.wrote and not self.safe

    @property
    def gave_up_at(self) -> float | None:
        """When the client left or the deadline passed, whether or not the view was stopped for it."""
        return self.left_at or self.scope.gave_up_at

    def client_left(self) -> None:
        with self._lock:
            self.left_at = self.left_at or time.monotonic()
            if self._cancels_on_disconnect and (self._is_streaming or not self.wrote):
                self.scope.cancel(Reason.ABANDONED)

    def cancel_on_disconnect(self, cancels: bool) -> None:
        with self._lock:
            self._cancels_on_disconnect = cancels
            if self.left_at:
                self.client_left()
            if not cancels and self.scope.reason is Reason.ABANDONED:  # It left while the middleware ran.
                self.scope.uncancel(self.scope.deadline)

    def set_deadline(self, seconds: float | None) -> None:
        """Replace the default deadline. With a safe method, the new one stays in force after a write."""
        with self._lock:
            self._keeps_deadline = self.safe
            if not self.is_unsafe_to_repeat:
                self.scope.move_deadline(math.inf if seconds is None else time.monotonic() + seconds)

    def start_streaming(self) -> None:
        """A stream has no deadline and may be endless, so it stops for a disconnect even after a write."""
        with self._lock:
            self._is_streaming = True
            self.set_deadline(None)
            if self.left_at:
                self.client_left()

    # These methods implement `seawall.sql.commits.WriteListener`.

    def writing(self) -> None:
        # Cancelling an async view's task cannot stop the thread that is writing for it, which might
        # then commit. Until it has, only Seawall's own waits are interrupted.
        with self._lock:
            self._release_tasks.append(interrupts.hold_back())

    def committing(self) -> None:
        with self._lock:
            cancellation.check()
            if not self._keeps_deadline:
                self.scope.move_deadline(math.inf)
                cancellation.check()  # The deadline's timer does not take our lock, and may just have fired.
            self.committed()

    def committed(self) -> None:
        """The commit may have overtaken a cancellation, which is then taken back."""
        with self._lock:
            self.wrote = True
            self.scope.uncancel(self.scope.deadline if self._keeps_deadline else math.inf)
            while self._release_tasks:
                self._release_tasks.pop()()


# Seawall's ASGI and WSGI applications set this. Under Django's own, only `@deadline` makes a control.
current: ContextVar[Control | None] = ContextVar("seawall_control", default=None)
