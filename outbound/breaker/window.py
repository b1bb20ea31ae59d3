"""The calls and failures of the recent past."""

from collections import deque
from typing import NamedTuple

from outbound.config import BreakerConfig

BUCKETS = 10


class Counts(NamedTuple):
    calls: int = 0
    failures: int = 0

    def plus(self, other: "Counts") -> "Counts":
        return Counts(self.calls + other.calls, self.failures + other.failures)

    def less(self, other: "Counts") -> "Counts":
        calls = max(0, self.calls - other.calls)
        return Counts(calls, min(calls, max(0, self.failures - other.failures)))

    def too_many_failed(self, config: BreakerConfig) -> bool:
        return self.calls >= config.minimum_calls and self.failures / self.calls >= config.failure_ratio


class Window:
    """Counts in ten buckets, so a call is forgotten after nine to ten tenths of `length`."""

    def __init__(self, length: float) -> None:
        self._width = length / BUCKETS
        self._buckets: deque[list[int]] = deque(maxlen=BUCKETS)  # [number, calls, failures]

    def add(self, now: float, failed: bool) -> None:
        number = int(now / self._width)
        if not self._buckets or self._buckets[-1][0] != number:
            self._buckets.append([number, 0, 0])
        self._buckets[-1][1] += 1
        self._buckets[-1][2] += failed

    def counts(self, now: float) -> Counts:
        oldest = int(now / self._width) - BUCKETS
        recent = [bucket for bucket in self._buckets if bucket[0] > oldest]
        return Counts(sum(bucket[1] for bucket in recent), sum(bucket[2] for bucket in recent))

    def clear(self) -> None:
        self._buckets.clear()
