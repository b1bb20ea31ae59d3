"""What a request has spent its time on, which tells an overloaded view from one that is meant to wait."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

T = TypeVar("T")


class Activity(Enum):
    """What took most of a run's time."""

    WORK = auto()  # SQL or this process's CPU, which more runs at once make slower.
    CALL = auto()  # A call to an upstream.
    UNKNOWN = auto()  # A wait that may be for a busy server, or may be a long poll's.
    SLEEP = auto()


@dataclass(slots=True)
class Effort:
    """In seconds."""

    in_sql: float = 0
    asleep: float = 0


# `inbound`'s applications set this for each request.
current: ContextVar[Effort | None] = ContextVar("seawall_effort", default=None)


@contextmanager
def sleeping() -> Iterator[None]:
    started = time.monotonic()
    try:
        yield
    finally:
        if effort := current.get():
            effort.asleep += time.monotonic() - started


def timed_as_sql(statement: Callable[..., T], *arguments: Any) -> T:
    started = time.monotonic()
    try:
        return statement(*arguments)
    finally:
        if effort := current.get():
            effort.in_sql += time.monotonic() - started


def activity(ran: float, cpu_before: float | None, running: int) -> Activity:
    """Of the run that ends now. `cpu_before` is this thread's CPU time at its start, if that was read."""
    effort = current.get() or Effort()
    # Threads take turns on one core, so each of `running` busy ones gets only its share of it.
    core_is_full = cpu_before is not None and (time.thread_time() - cpu_before) * running > 0.7 * ran
    if core_is_full or effort.in_sql > ran / 2:
        return Activity.WORK
    return Activity.SLEEP if effort.asleep > ran / 2 else Activity.UNKNOWN
