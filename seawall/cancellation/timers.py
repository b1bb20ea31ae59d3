"""One thread that runs all the timers of the process."""

import heapq
import itertools
import logging
import math
import os
import threading
import time
from collections.abc import Callable

from seawall.processes.state import start_thread

logger = logging.getLogger("seawall.timers")


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], object]) -> None:
        self.action: Callable[[], object] | None = action

    def cancel(self) -> None:
        """The action will not start after this, though it may be running already."""
        self.action = None


class _Clock:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._heap: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._wakes_at = math.inf
        self._compact_at = 256
        self._started = False

    def call_at(self, when: float, action: Callable[[], object]) -> Timer:
        """Run `action` at `when` on the monotonic clock. It must not block: all timers share a thread."""
        timer = Timer(action)
        with self._changed:
            if len(self._heap) >= self._compact_at:
                # Nearly every timer is cancelled long before it is due.
                self._heap = [item for item in self._heap if item[2].action]
                heapq.heapify(self._heap)
                self._compact_at = max(256, 2 * len(self._heap))
            heapq.heappush(self._heap, (when, next(self._order), timer))
            if not self._started:
                start_thread("timers", self._run)
                self._started = True
            elif when < self._wakes_at:
                self._wakes_at = when
                self._changed.notify()
        return timer

    def _run(self) -> None:
        while True:
            try:
                if action := self._next_due().action:
                    action()
            except Exception:
                logger.exception("A timer's action failed")

    def _next_due(self) -> Timer:
        with self._changed:
            while True:
                now = time.monotonic()
                self._wakes_at = self._heap[0][0] if self._heap else math.inf
                if self._wakes_at <= now:
                    return heapq.heappop(self._heap)[2]
                self._changed.wait(min(self._wakes_at - now, 3600))


_clock = _Clock()
os.register_at_fork(after_in_child=_clock.forget)
call_at = _clock.call_at
