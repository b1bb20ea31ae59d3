"""Cancels a request at its deadline or when its client disconnects, unless it has committed a write."""

import math
import threading
import time
from contextvars import ContextVar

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
        self._cancels_on_disconnect = self.safe
        self._client_left = False
        self.wrote = False
        self._lock = threading.RLock()

    def client_left(self) -> None:
        with self._lock:
            self._client_left = True
            if self._cancels_on_disconnect and not self.wrote:
                self.scope.cancel(Reason.ABANDONED)

    def cancel_on_disconnect(self, minds: bool) -> None:
        with self._lock:
            self._cancels_on_disconnect = minds
            if self._client_left:
                self.client_left()
            if not minds and self.scope.reason is Reason.ABANDONED:  # It left while the middleware ran.
                deadline = self.scope.deadline
                self.scope.uncancel()
                self.scope.move_deadline(deadline)

    def set_deadline(self, seconds: float | None) -> None:
        with self._lock:
            if not self.wrote:
                self.scope.move_deadline(math.inf if seconds is None else time.monotonic() + seconds)

    # These two methods implement `seawall.sql.commits.WriteListener` for unsafe requests.

    def writing(self) -> None:
        # Cancelling an async view's task cannot stop the thread that is writing for it, which might
        # then commit. From here on only Seawall's own waits are interrupted.
        interrupts.hold_back()

    def committed(self) -> None:
        """A client that is told "timed out" tries again, so a stored write must never be reported so."""
        with self._lock:
            self.wrote = True
            self.scope.uncancel()


# Seawall's ASGI and WSGI applications set this. Under Django's own, only `@deadline` makes a control.
current: ContextVar[Control | None] = ContextVar("seawall_control", default=None)
