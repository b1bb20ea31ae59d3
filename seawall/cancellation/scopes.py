"""The state behind `seawall.cancellation`, for the code that starts work or blocks inside it."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Self

from seawall.cancellation import timers
from seawall.errors import Cancelled, Reason

logger = logging.getLogger("seawall.cancellation")

GIVING_UP = (Reason.ABANDONED, Reason.DEADLINE)  # The work took too long for its caller.

current: ContextVar["Scope | None"] = ContextVar("seawall_scope", default=None)


class Scope:
    """A "stop now" flag and a deadline. It also stops when its parent does.

    `with Scope(...) as scope:` makes it the cancellation of the block. Any thread may cancel it.
    Without a parent it starts afresh, as a request, a job and a shielded block do.
    """

    __slots__ = (
        "_cancelled_at",
        "_deadline",
        "_left",
        "_lock",
        "_reason",
        "_timer",
        "_token",
        "_watches",
        "parent",
    )
    _cancelled_at: float
    _token: Token["Scope | None"]

    def __init__(self, timeout: float | None = None, parent: "Scope | None" = None) -> None:
        self.parent = parent
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._reason: Reason | None = None
        self._lock = threading.Lock()
        self._watches: set[Watch] = set()
        self._timer: timers.Timer | None = None
        self._left = False

    def __enter__(self) -> Self:
        self._token = current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)
        with self._lock:
            self._left = True
            if not self._watches:  # A task or thread that inherited the scope may still be waiting.
                self._disarm()

    @property
    def reason(self) -> Reason | None:
        """Why the work must stop, or None while it may go on. The outermost cause wins."""
        if self.parent is not None and (inherited := self.parent.reason):
            return inherited
        if self._reason is None and time.monotonic() >= self._deadline:
            return Reason.DEADLINE
        return self._reason

    @property
    def gave_up_at(self) -> float | None:
        """When the caller left or the deadline passed, if the work must stop for one of those reasons."""
        if self.parent is not None and self.parent.reason:
            return self.parent.gave_up_at
        if self.reason not in GIVING_UP:
            return None
        return min(self._cancelled_at, self._deadline) if self._reason else self._deadline

    @property
    def deadline(self) -> float:
        """The earliest deadline in force, on the monotonic clock; infinite if there is none."""
        return self._deadline if self.parent is None else min(self._deadline, self.parent.deadline)

    def check(self) -> None:
        if reason := self.reason:
            raise Cancelled(reason)

    def cancel(self, reason: Reason = Reason.REQUESTED, *, only_if_due: bool = False) -> None:
        with self._lock:
            due = time.monotonic() >= self._deadline
            if self._reason is not None or (only_if_due and not due):
                return
            self._cancelled_at = time.monotonic()
            self._reason = Reason.DEADLINE if due else reason
            watches = list(self._watches)
        for watch in watches:
            watch.fire()

    def move_deadline(self, deadline: float) -> None:
        """Replace this scope's own deadline, unless it has already interrupted something."""
        with self._lock:
            self._deadline = deadline
            self._disarm()
            if self._watches:
                self._arm()

    def uncancel(self, deadline: float = math.inf) -> None:
        """Replace the deadline, and take back any cancellation but a shutdown's."""
        with self._lock:
            self._deadline = deadline
            if self._reason is not Reason.SHUTDOWN:
                self._reason = None
        self.move_deadline(deadline)

    def _add(self, watch: "Watch") -> None:
        with self._lock:
            self._watches.add(watch)
            if self._timer is None:
                self._arm()

    def _remove(self, watch: "Watch") -> None:
        with self._lock:
            self._watches.discard(watch)
            if self._left and not self._watches:
                self._disarm()

    def _arm(self) -> None:
        # Only a blocked wait needs waking, so work that never blocks never pays for a timer.
        if self._deadline != math.inf:
            self._timer = timers.call_at(self._deadline, self._expire)

    def _disarm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        self.cancel(Reason.DEADLINE, only_if_due=True)  # The deadline may have moved since the timer was set.


class Watch:
    """Calls `interrupt` once if the current cancellation is set while the block runs.

    The call comes from the cancelling thread, or on entry if it is set already, and must not block.
    Leaving the block waits for a call in progress, so a late one never hits what the thread does next.
    """

    __slots__ = ("_interrupt", "_lock", "_scope", "fired")

    def __init__(self, interrupt: Callable[[], object]) -> None:
        self._interrupt: Callable[[], object] | None = interrupt
        self._lock = threading.RLock()
        self._scope = current.get()
        self.fired = False

    def __enter__(self) -> Self:
        scope = self._scope
        while scope is not None:
            scope._add(self)
            scope = scope.parent
        if self._scope is not None and self._scope.reason:
            self.fire()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._interrupt = None
        scope = self._scope
        while scope is not None:
            scope._remove(self)
            scope = scope.parent

    def fire(self) -> None:
        with self._lock:
            interrupt, self._interrupt = self._interrupt, None
            if interrupt is None:
                return
            self.fired = True
            try:
                interrupt()
            except Exception:
                logger.exception("Could not interrupt a cancelled wait")
