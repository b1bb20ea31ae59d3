"""Puts an adaptive limit around a piece of work, whose callers wait in a queue of its own."""

import sys
import time
from typing import NamedTuple

from seawall.cancellation import scopes
from seawall.cancellation.io_modes import IOMode
from seawall.limits import surges
from seawall.limits.adaptive import AdaptiveLimit, Run
from seawall.limits.effort import Activity
from seawall.limits.semaphore import Semaphore


class Turn(NamedTuple):
    run: Run
    waited: float
    has_permit: bool  # A run that began with no limit in force has none.


class AdaptiveSemaphore:
    def __init__(self, subject: surges.Subject, queue: int) -> None:
        self.subject = subject
        self.limit: AdaptiveLimit = AdaptiveLimit(
            lambda: surges.surges().begin(self.limit, subject), self._follow_limit
        )
        self._permits = Semaphore(sys.maxsize, queue, self.limit.patience)

    def enter_freely(self) -> Turn | None:
        """A turn, unless a limit is in force. End each turn with `finished`, `abandoned` or `dropped`."""
        if self.limit.permits is None and not self._permits.waiting:
            return Turn(self.limit.start(time.monotonic()), 0, False)
        return None

    async def enter(self, io: IOMode) -> Turn | None:
        """Wait for a turn. None if there is no room, or if it would come too late."""
        arrived = time.monotonic()
        self._follow_limit()
        if not self._permits.try_acquire():
            self.limit.held_back(arrived)
            try:
                if not await self._permits.acquire_in(io):
                    return None
            except BaseException:  # A task that is interrupted gets asyncio's error, and not `Cancelled`.
                if (scope := scopes.current.get()) and scope.gave_up_at is not None:
                    self.limit.patience.gave_up(now := time.monotonic(), now - arrived)
                raise
        return Turn(self.limit.start(now := time.monotonic()), now - arrived, True)

    def finished(self, turn: Turn) -> None:
        self.limit.finished(turn.run, now := time.monotonic())
        self.limit.patience.finished(now, turn.waited, now - turn.run.started)
        self._leave(turn)

    def abandoned(self, turn: Turn, left_at: float, activity: Activity) -> None:
        now = time.monotonic()
        if turn.has_permit:
            self.limit.patience.gave_up(now, turn.waited + left_at - turn.run.started)
        if self.limit.abandoned(turn.run, now, left_at, activity):
            surges.wasted(**self.subject._asdict(), seconds=now - turn.run.started)
        self._leave(turn)

    def dropped(self, turn: Turn) -> None:
        self.limit.dropped(turn.run, time.monotonic())
        self._leave(turn)

    def _leave(self, turn: Turn) -> None:
        if turn.has_permit:
            if self._permits.waiting:
                self.limit.held_back(time.monotonic())
            self._follow_limit()
            self._permits.release()

    def _follow_limit(self) -> None:
        if (permits := self.limit.permits or sys.maxsize) != self._permits.permits:
            self._permits.resize(permits)
