"""A concurrency limit that appears when work is being wasted, finds its size, and goes when the surge ends.

It only does the arithmetic, and is given the time. Its owner makes runs wait or refuses them.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass

from seawall.limits.effort import Activity
from seawall.limits.overload import MIN_WASTED, OverloadDetector, is_like
from seawall.limits.patience import MIN_SAMPLES, Patience

FIRST_PERMITS = 2
LIFT_AFTER = 5.0  # Seconds in which the limit has held nobody back.
# Seconds under a limit with no run finished, after which load is taken not to be the cause. An upstream may
# need a long time for the calls that were abandoned before the limit began.
GIVE_UP_AFTER = {Activity.WORK: math.inf, Activity.CALL: 60.0, Activity.UNKNOWN: 20.0}


@dataclass(slots=True)
class Run:
    started: float
    running: int


@dataclass
class Surge:
    """The state of a limit while it is in force."""

    since: float
    activity: Activity
    patience: float  # How long a run may take before its caller leaves.
    usual: float  # How long a run took before.
    pressed_at: float  # When the limit last held somebody back.
    finished_at: float
    fastest: float = math.inf
    usual_at: float = -math.inf  # When a run last finished in the usual time.
    # The runs that were wasted though others were as fast as ever, less those that finished.
    doubt: int = 0
    wasted: int = 0
    wasted_seconds: float = 0


@dataclass
class _Round:
    """The runs that began under the present number of permits, and have ended."""

    since: float
    ended: int = 0
    wasted: int = 0
    finished: int = 0
    seconds: float = 0  # Of those that finished.


class AdaptiveLimit:
    def __init__(self, on_surge: Callable[[], object] = bool, on_lift: Callable[[], object] = bool) -> None:
        self.permits: int | None = None
        self.surge: Surge | None = None
        self.running = 0
        self.patience = Patience()
        self._on_surge = on_surge
        self._on_lift = on_lift  # For a limit that `review` lifts, since no run ends to wake the waiters.
        self._detector = OverloadDetector()
        self._round = _Round(0)
        self._lock = threading.Lock()

    def start(self, now: float) -> Run:
        """End the run with one call of `finished`, `abandoned` or `dropped`."""
        with self._lock:
            self.running += 1
            self._detector.started += 1
            return Run(now, self.running)

    def finished(self, run: Run, now: float) -> None:
        ran = now - run.started
        with self._lock:
            if not (surge := self.surge):
                self._detector.finished(now, ran, max(run.running, self.running))
                self.running -= 1
                return
            surge.fastest, surge.finished_at = min(surge.fastest, ran), now
            surge.doubt -= 1
            if run.started >= surge.since:
                if is_like(ran, surge.usual):
                    surge.usual_at = now
                if ran <= 1.5 * surge.fastest:
                    self._detector.finished(now, ran, max(run.running, self.running))
            if run.started >= self._round.since:
                self._round.finished += 1
                self._round.seconds += ran
            self._end(run, now)

    def abandoned(self, run: Run, now: float, left_at: float, activity: Activity) -> bool:
        """Its caller left or its time ran out at `left_at`. Returns whether that counts as wasted work."""
        lasted = left_at - run.started
        with self._lock:
            is_waste = activity is not Activity.SLEEP and self._detector.counts_as_waste(left_at, lasted)
            begins = is_waste and not self.surge
            if begins := begins and self._detector.is_overloaded(now, lasted, self.running, activity):
                self._begin(now, lasted, activity)
            if is_waste and (surge := self.surge):
                surge.wasted += 1
                surge.wasted_seconds += now - run.started
                surge.patience += (lasted - surge.patience) / 10
                self._round.wasted += run.started >= self._round.since
                surge.doubt += run.started >= surge.since and surge.usual_at > now - 2 * lasted
                if surge.doubt >= MIN_WASTED:
                    self.surge = self.permits = None
            self._end(run, now)
        if begins:
            self._on_surge()
        return is_waste

    def dropped(self, run: Run, now: float) -> None:
        """It ended in a way that says nothing about load, such as with an error."""
        with self._lock:
            self._end(run, now)

    def governs(self, run: Run) -> bool:
        """Whether the run began under the limit that is in force."""
        return (surge := self.surge) is not None and run.started >= surge.since

    def held_back(self, now: float) -> None:
        """Say that a run has to wait for a permit, or gets none."""
        if surge := self.surge:
            surge.pressed_at = now

    def review(self, now: float) -> None:
        """Lift the limit if it is no longer needed or does not help. Call this about once a second."""
        with self._lock:
            if not (self.surge and self.permits):
                return
            if now - self.surge.finished_at > GIVE_UP_AFTER[self.surge.activity]:
                self._detector.forget()
            elif now - self.surge.pressed_at < LIFT_AFTER or self.running >= self.permits:
                return
            self.surge = self.permits = None
        self._on_lift()

    def _begin(self, now: float, lasted: float, activity: Activity) -> None:
        # Halving the load step by step would take a caller's patience for each step. Growth is quicker.
        self.surge, self.permits = Surge(now, activity, lasted, self._detector.usual, now, now), FIRST_PERMITS
        self._round = _Round(now)
        self._detector.forget()
        for _ in range(MIN_SAMPLES):
            self.patience.gave_up(now, lasted)

    def _end(self, run: Run, now: float) -> None:
        self.running -= 1
        if self.surge and self.permits and run.started >= (seen := self._round).since:
            seen.ended += 1
            if seen.ended >= self.permits or (seen.wasted >= MIN_WASTED and not seen.finished):
                self.permits, self._round = _resized(self.permits, self.surge, seen), _Round(now)


def _resized(permits: int, surge: Surge, seen: _Round) -> int:
    """Past capacity, a run's time grows with the permits. Aim halfway from the fastest run to patience."""
    if seen.finished:
        is_reachable = surge.fastest < surge.patience
        target = (surge.fastest + surge.patience) / 2 if is_reachable else 1.5 * surge.fastest
        factor = min(2, max(0.5, target * seen.finished / max(seen.seconds, 1e-6)))
    else:
        factor = 0.5 if seen.wasted else 2
    if factor < 1:
        return max(1, round(permits * factor))
    if surge.pressed_at < seen.since:
        return permits  # Nobody needs more.
    # Rounding alone would keep a small limit from ever growing for runs that are slow at any load.
    is_unhurt = seen.seconds <= 1.1 * surge.fastest * seen.finished
    return max(int(permits * factor), permits + is_unhurt)
