"""One view under load, on a simulated clock, with the real limit and the real waiting line."""

import random
from collections import Counter
from dataclasses import dataclass, field

from seawall.limits.adaptive import AdaptiveLimit
from seawall.limits.effort import Activity
from seawall.limits.waiting_line import WaitingLine

TICK = 0.01


@dataclass(eq=False)
class Request:
    needs: float  # Seconds of work.
    patience: float = 2
    kind: str = ""
    since: float = 0
    has_left: bool = False
    run: object = None


@dataclass
class View:
    """With `cores`, runs share that many. With `workers`, a partner does them in order, even if abandoned."""

    activity: Activity = Activity.WORK
    cores: int | None = None
    workers: int | None = None
    threads: int = 25
    now: float = 0
    outcomes: list = field(default_factory=list)
    limited_for: float = 0

    def __post_init__(self):
        self.limit = AdaptiveLimit()
        self.line = WaitingLine(self.limit.patience)
        self._waiting, self._running, self._backlog = [], [], []

    def offer(self, seconds, rate, make, chance):
        """Returns the outcomes of the last ten seconds, by what they were."""
        end, next_at = self.now + seconds, self.now + chance.expovariate(rate)
        while self.now < end:
            while next_at <= self.now:
                self._arrive(make(chance))
                next_at += chance.expovariate(rate)
            self._tick()
        return Counter(what for at, what, _ in self.outcomes if at > end - 10)

    def _arrive(self, request):
        request.since = self.now
        self.line.add(request)
        self._waiting.append(request)

    def _tick(self):
        self.now = now = self.now + TICK
        self.limited_for += TICK * bool(self.limit.permits)
        if int(now) != int(now - TICK):
            self.limit.review(now)
        for request in self._backlog[: self.workers] if self.workers else self._running:
            request.needs -= TICK * min(1, (self.cores or 1e9) / (len(self._running) or 1))
        self._backlog = [request for request in self._backlog if request.needs > 0]
        for request in list(self._running):
            self._end_if_over(request)
        for request in [it for it in self._waiting if now - it.since >= it.patience]:
            self.line.remove(request)
            self.limit.patience.gave_up(now, now - request.since)
            self._record(request, "left", self._waiting)
        for request in self.line.pop_late(now):
            self._record(request, "refused", self._waiting)
        while self.line and len(self._running) < min(self.threads, self.limit.permits or self.threads):
            self._waiting.remove(request := self.line.pop_next(now))
            request.run = self.limit.start(now)
            self._running.append(request)
            self._backlog += [request] * bool(self.workers)
        if self.line and self.limit.permits and len(self._running) >= self.limit.permits:
            self.limit.held_back(now)

    def _end_if_over(self, request):
        now, waited = self.now, request.run.started - request.since
        if request.needs <= 0:
            self.limit.finished(request.run, now)
            self.limit.patience.finished(now, waited, now - request.run.started)
            self._record(request, "served", self._running)
        elif now - request.since >= request.patience:
            if waited > 1.5 * TICK or self.limit.permits:
                self.limit.patience.gave_up(now, now - request.since)
            self.limit.abandoned(request.run, now, now, self.activity)
            self._record(request, "left", self._running)

    def _record(self, request, what, place):
        place.remove(request)
        self.outcomes.append((self.now, what, request.kind))


def seeds(count):
    return [random.Random(seed) for seed in range(count)]
