"""Tells, from the runs that finish and those that are wasted, when too many at once are the cause."""

from collections import deque
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from seawall.limits.effort import Activity

MIN_RUNNING = MIN_WASTED = 3
MIN_HISTORY = 5
MIN_SILENCE = 1.0  # Seconds without a run of the usual speed.
MIN_FIRST_WASTE = 0.5  # Seconds that a run must last to count as wasted, while none has ever finished.


class Finish(NamedTuple):
    at: float
    ran: float
    running: int  # How many were running with it, itself included.
    wasted: int  # How many had been wasted before it.


class OverloadDetector:
    """Load slows every run. So runs that still finish at the usual speed show that waste has another cause.

    Those causes are common: a partner that hangs on some calls, clients that leave on purpose, long polls.
    """

    def __init__(self) -> None:
        self._history: deque[Finish] = deque(maxlen=100)
        self._wasted = 0
        self._usual = 0.0
        self._first_waste_at: float | None = None

    def finished(self, now: float, ran: float, running: int) -> None:
        self._history.append(Finish(now, ran, running, self._wasted))

    def counts_as_waste(self, now: float, ran: float) -> bool:
        """Count a run whose caller gave up after `ran`, unless it would usually not have finished by then."""
        if self._history:
            self._usual = median(finish.ran for finish in self._history)
        if ran <= (self._usual or MIN_FIRST_WASTE):
            return False
        self._wasted += 1
        if self._first_waste_at is None:
            self._first_waste_at = now
        return True

    def is_overloaded(self, now: float, ran: float, running: int, activity: Activity) -> bool:
        """Ask after a run has counted as waste."""
        history = self._history
        if running < MIN_RUNNING or (activity is not Activity.WORK and len(history) < MIN_HISTORY):
            return False
        if not history:
            return self._wasted >= MIN_WASTED and now - (self._first_waste_at or 0) >= MIN_SILENCE
        if activity is Activity.UNKNOWN:
            fastest = sorted(history, key=lambda finish: finish.ran)[: 1 + len(history) // 10]
            if running <= 1.5 * max(finish.running for finish in fastest):
                return False  # It has been fast with about as many running.
        usual = [finish for finish in history if finish.ran <= 1.25 * self._usual]
        slower = sum(finish.at > usual[-1].at for finish in history)
        # Where many runs are wasted at any load, chance alone puts several in a row.
        longest_gap = max((later.wasted - earlier.wasted for earlier, later in pairwise(usual)), default=0)
        if self._wasted - usual[-1].wasted < max(MIN_WASTED, 3 * longest_gap, slower):
            return False
        return slower >= MIN_HISTORY or now - usual[-1].at >= max(MIN_SILENCE, ran)

    def forget(self) -> None:
        """Drop the runs so far, which overload may have slowed. Until others finish, their speed stands."""
        self._history.clear()
        self._wasted, self._first_waste_at = 0, None
