"""A rate such as "100/m", and a sliding window that holds events to one."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BeforeValidator

from seawall.config.values import seconds

MAX_COUNT = 1_000_000
SLICES = 100

# [until when these events count, how many], earliest first. JSON holds it as it is.
Log: TypeAlias = list[list[float]]


@dataclass(frozen=True)
class Rate:
    """No `period`, wherever it starts, holds more than `count` events."""

    count: int
    period: float

    @classmethod
    def read(cls, value: object) -> Self:
        """From text such as "10/s", "100 per minute" or "5/30s"."""
        if isinstance(value, cls):
            return value
        text = value.strip().lower() if isinstance(value, str) and len(value) < 100 else ""
        if match := re.fullmatch(
            r"([0-9]+)\s*(?:r|reqs?|requests?|calls?)?\s*(?:/|per\b|(?<=r)p(?=[smh]$)|an?\b)\s*(.+)", text
        ):
            count, length = int(match[1]), match[2]
            try:
                period = seconds(f"1{length}" if length[0].isalpha() else length)
            except ValueError:
                period = 0
            if 1 <= count <= MAX_COUNT and period >= 0.001:
                return cls(count, period)
        raise ValueError(
            f"{value!r:.60} is not a rate; write a count from 1 to {MAX_COUNT} and a period, "
            'such as "10/s", "100/m" or "5/30s"'
        )

    def __str__(self) -> str:
        return f"{self.count}/{self.period:g}s"

    def room(self, log: Log, now: float) -> int:
        return self.count - int(sum(count for until, count in log if until > now))

    def opens_at(self, log: Log, now: float) -> float:
        """When there is next room for one event."""
        room = self.room(log, now)
        for until, count in log:
            if room <= 0 and until > now:
                now, room = until, room + int(count)
        return now

    def added(self, log: Log, now: float, events: int = 1, at: float | None = None) -> Log:
        """The log with more events, now or later. Rounding their end up keeps it short and safe."""
        counts = {until: count for until, count in log if until > now}
        until = self._end(now if at is None else at)
        counts[until] = counts.get(until, 0) + events
        return [[until, count] for until, count in sorted(counts.items())]

    def removed(self, log: Log, added_at: float) -> Log:
        """The log without one event, if it still has it."""
        end = self._end(added_at)
        return [[until, left] for until, count in log if (left := count - (until == end))]

    def adopted(self, log: Log, now: float) -> Log:
        """The log of another rate, with no event counting for longer than this one's period."""
        end = self._end(now)
        later = sum(count for until, count in log if until >= end)
        return [each for each in log if each[0] < end] + ([[end, later]] if later else [])

    def _end(self, at: float) -> float:
        step = self.period / SLICES
        return max(math.ceil((at + self.period) / step) * step, at + self.period)


def aged(log: Log, seconds: float) -> Log:
    """The log as if `seconds` had passed, for tests.

    It goes a little further, because a window is rounded up, and a minute must be enough for "1/m".
    """
    return [[until - seconds * (1 + 1 / SLICES), count] for until, count in log]


def _checked(value: Any) -> str:
    Rate.read(value)
    return str(value).strip()


RateText = Annotated[str, BeforeValidator(_checked)]  # As a setting.
