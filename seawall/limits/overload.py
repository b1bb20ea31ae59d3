"""Tells, from the runs that finish and those that are wasted, when too many at once are the cause."""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

from seawall.limits.effort import Activity

MIN_RUNNING = MIN_WASTED = 3
MIN_HISTORY = 5
MIN_SPELL = 0.1  # Callers that all leave within so many seconds were cut off, as by a proxy's restart.
MIN_SILENCE = 2.0  # Seconds without a run of the usual speed.
# While no run has ever finished: the seconds that one must last to be waste, and that waste must go on for.
MIN_FIRST_WASTE, MIN_FIRST_SPELL = 0.5, 1.0


@dataclass(slots=True)
class Finish:
    at: float
    ran: float
    running: int  # How many were running with it, itself included.
    started: int  # How many had started by then, and how many had been wasted.
    wasted: int


def is_like(ran: float, usual: float) -> bool:
    """A much faster run has skipped the usual work, and so says nothing about it."""
    return usual / 2 <= ran <= 1.25 * usual


def _starts_per_finish(finishes: list[Finish]) -> float:
    return (finishes[-1].started - finishes[0].started) / max(1, len(finishes) - 1)


class OverloadDetector:
    """Load slows every run. So runs that still finish at the usual speed show that waste has another cause.

    Those causes are common: a partner that hangs on some calls, clients that leave on purpose, long polls.
    """

    def __init__(self) -> None:
        self._history: deque[Finish] = deque(maxlen=100)
        self.started = self._wasted = 0
        self.usual = 0.0  # How long a run takes. It is brought up to date only when one is abandoned.
        self._left_at: deque[float] = deque(maxlen=1000)  # When the callers of wasted runs gave up.

    def finished(self, now: float, ran: float, running: int) -> None:
        self._history.append(Finish(now, ran, running, self.started, self._wasted))

    def counts_as_waste(self, left_at: float, ran: float) -> bool:
        """Count a run whose caller gave up after `ran`, unless it would usually not have finished by then."""
        if self._history:
            self.usual = median_high(finish.ran for finish in self._history)
        if ran <= (self.usual or MIN_FIRST_WASTE):
            return False
        self._wasted += 1
        self._left_at.append(left_at)
        return True

    def is_overloaded(self, now: float, ran: float, running: int, activity: Activity) -> bool:
        """Ask after a run has counted as waste."""
        history = self._history
        if running < MIN_RUNNING or (activity is not Activity.WORK and len(history) < MIN_HISTORY):
            return False
        if not history:
            return self._wasted >= MIN_WASTED and self._spell_since(now - 10 * ran) >= MIN_FIRST_SPELL
        if activity is Activity.UNKNOWN:
            fastest = sorted(history, key=lambda finish: finish.ran)[: 1 + len(history) // 10]
            if running <= 1.5 * max(finish.running for finish in fastest):
                return False  # It has been fast with about as many running.
        usual = [finish for finish in history if is_like(finish.ran, self.usual)]
        slower = sum(finish.at > usual[-1].at and finish.ran > self.usual for finish in history)
        # Where many runs are wasted at any load, chance alone puts several in a row.
        longest_gap = max((later.wasted - earlier.wasted for earlier, later in pairwise(usual)), default=0)
        if self._wasted - usual[-1].wasted < max(MIN_WASTED, 3 * longest_gap, slower):
            return False
        if self._spell_since(usual[-1].at) < MIN_SPELL:
            return False
        if slower >= MIN_HISTORY and activity is not Activity.UNKNOWN:  # New long polls look like this too.
            return True
        # When runs begin to hang, the waste shows late. But it shows at once in how few of them finish.
        expected = max(1, _starts_per_finish(usual), _starts_per_finish(usual[-6:]))
        is_chance = self.started - usual[-1].started < 8 * expected
        return not is_chance and now - usual[-1].at >= max(MIN_SILENCE, ran)

    def forget(self) -> None:
        """Drop the runs so far, which overload may have slowed. Until others finish, their speed stands."""
        self._history.clear()
        self._left_at.clear()
        self._wasted = 0

    def _spell_since(self, moment: float) -> float:
        times = [at for at in self._left_at if at > moment]
        return max(times) - min(times) if times else 0
