"""The one cancellation that runs through a request, a job or a service.

It travels in a context variable, so nobody passes it by hand. Outside such work nothing is ever
cancelled, and `after` is the way to start a deadline.
"""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager

from seawall.cancellation import interrupts, waiting
from seawall.cancellation.scopes import Scope, current
from seawall.config.values import DurationLike, seconds
from seawall.limits import effort

__all__ = ["after", "asleep", "cancelled", "check", "remaining", "shield", "sleep"]


def check() -> None:
    """Raise `Cancelled` if the work must stop."""
    if scope := current.get():
        scope.check()


def cancelled() -> bool:
    """Whether the work must stop."""
    scope = current.get()
    return scope is not None and scope.reason is not None


def remaining() -> float | None:
    """Seconds until the deadline, or None if there is none."""
    scope = current.get()
    deadline = math.inf if scope is None else scope.deadline
    return None if deadline == math.inf else max(0.0, deadline - time.monotonic())


def sleep(duration: DurationLike) -> None:
    """Pause, raising `Cancelled` as soon as the work must stop."""
    with effort.sleeping():
        waiting.wait(Future(), seconds(duration))


async def asleep(duration: DurationLike) -> None:
    """`sleep` for async code."""
    with effort.sleeping():
        await waiting.await_(Future(), seconds(duration))


def after(duration: DurationLike) -> AbstractContextManager[object, None]:
    """Give the block a tighter deadline. Past it, `Cancelled` comes out of the block."""
    return Scope(seconds(duration), parent=current.get())


@contextmanager
def shield() -> Iterator[None]:
    """Keep the surrounding cancellation and deadline out of the block. `after` still works inside."""
    with interrupts.held_back(), Scope():
        yield
