"""Intercepts the stop signals, so that the server's own handlers run only after the drain delay."""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

# One request to stop can arrive twice: `timeout`, for one, signals the process and then its group.
SAME_SIGNAL_WITHIN = 0.1
# systemd and terminals send their signal straight to uvicorn's workers. The parent process then sends a
# SIGTERM of its own within this time, which must not count as a second request to stop.
PARENT_FOLLOWS_WITHIN = 2.0
# SIGURG is ignored by default, and is one of the few signals that a booting gunicorn worker does not reset.
WAKE_SIGNAL = signal.SIGURG
MAX_WAKES = 10
WAKE_EVERY = 0.01


def wake_main_thread(until: Callable[[], bool]) -> None:
    """Have the main thread run its handler for `WAKE_SIGNAL`.

    A signal that arrives just before a blocking call does not interrupt it, so one may not be enough.
    """
    for _ in range(MAX_WAKES):
        signal.pthread_kill(threading.main_thread().ident or 0, WAKE_SIGNAL)
        time.sleep(WAKE_EVERY)
        if until():
            return


class Signals:
    """The callbacks run in a signal handler, so they must take no lock."""

    def __init__(self, first: Callable[[int], None], second: Callable[[int], None]) -> None:
        self._first = first
        self._second = second
        self._pid = os.getpid()
        self._theirs: dict[int, Any] = {}
        self._first_at: float | None = None
        self._to_pass_on: int | None = None
        self._term_repeats_within = SAME_SIGNAL_WITHIN

    @property
    def chained(self) -> bool:
        return bool(self._theirs)

    def chain(self) -> None:
        """Does nothing unless this is the main thread and a server has a handler for SIGTERM."""
        on_main = threading.current_thread() is threading.main_thread()
        if self.chained or not on_main or not callable(signal.getsignal(signal.SIGTERM)):
            return
        if "gunicorn.arbiter" in sys.modules:  # In a reload, it repeats SIGTERM until the worker has gone.
            self._term_repeats_within = math.inf
        elif multiprocessing.parent_process() is not None:
            self._term_repeats_within = PARENT_FOLLOWS_WITHIN
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            if callable(theirs := signal.getsignal(number)):
                self._theirs[number] = theirs
                signal.signal(number, self._handle)
        signal.signal(WAKE_SIGNAL, self._woken)

    def pass_on(self, number: int) -> None:
        """Have the server's handler run, on the main thread as it expects."""
        if number in self._theirs:
            self._to_pass_on = number
            wake_main_thread(until=lambda: self._to_pass_on is None)

    def _woken(self, _: int, frame: FrameType | None) -> None:
        number, self._to_pass_on = self._to_pass_on, None
        if number is not None:
            self._theirs[number](number, frame)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._pid:  # A fork has none of the threads that would act on it.
            self._theirs[number](number, frame)
        elif self._first_at is None:
            self._first_at = time.monotonic()
            self._first(number)
        else:
            same_within = self._term_repeats_within if number == signal.SIGTERM else SAME_SIGNAL_WITHIN
            if time.monotonic() - self._first_at > same_within:
                self._second(number)
