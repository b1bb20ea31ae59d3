"""Tells code that the work around it, such as a job, is run again later if it fails.

That later run waits as a row, while a pause inside the work holds a process.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic

current: ContextVar["OuterRetries | None"] = ContextVar("seawall_outer_retries", default=None)


@dataclass
class OuterRetries:
    retry_on: tuple[type[Exception], ...]  # Any other exception ends the work for good.
    _not_before: float = 0

    @contextmanager
    def announced(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def postpone(self, seconds: float) -> None:
        """Ask that the next run, if there is one, starts no sooner than `seconds` from now."""
        self._not_before = max(self._not_before, monotonic() + seconds)

    @property
    def min_delay(self) -> float:
        return max(0, self._not_before - monotonic())
