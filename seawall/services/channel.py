"""A bounded queue between the requests of a process and one of its services."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from seawall.cancellation import waiting
from seawall.config.values import DurationLike, seconds
from seawall.errors import ConfigError, Unavailable
from seawall.limits import thread_budget

T = TypeVar("T")

MAX_SIZE = 1_000_000


class ChannelFull(Unavailable):
    """No room came in time. The item was not taken."""

    code = "overloaded"
    public_message = "The service is busy. Try again shortly."
    retry_after = 1.0


class ChannelClosed(Unavailable):
    """Nothing in this process would read the item, so it was not taken."""


class Channel(Generic[T]):
    """Hands items to the `@service(channel=...)` of this process. They are in memory: a crash loses them."""

    def __init__(self, capacity: int = 1000) -> None:
        if type(capacity) is not int or not 1 <= capacity <= MAX_SIZE:
            raise ConfigError(
                f"A channel's capacity is a whole number from 1 to {MAX_SIZE}, not {capacity!r}."
            )
        self.capacity = capacity
        self._items: deque[T] = deque()
        self._reader: str | None = None
        self._open = False
        self._waiters: set[Future[None]] = set()
        self._lock = threading.Lock()

    @property
    def waiting(self) -> int:
        """How many items the service has yet to take."""
        return len(self._items)

    def try_put(self, item: T) -> bool:
        """Add the item, or return False at once if there is no room."""
        with self._lock:
            if not self._open:
                raise ChannelClosed(self._why_closed())
            if len(self._items) >= self.capacity:
                return False
            self._items.append(item)
        self._wake()
        return True

    def put(self, item: T, timeout: DurationLike | None = 10) -> None:
        """Add the item, waiting for room. Raises `ChannelFull` after `timeout`, or `Cancelled`."""
        for change, left in self._waits_to_put(item, timeout):
            with thread_budget.hold("channel", self._reader or ""):
                waiting.wait(change, left)

    async def aput(self, item: T, timeout: DurationLike | None = 10) -> None:
        """`put` for async code."""
        for change, left in self._waits_to_put(item, timeout):
            with thread_budget.hold("channel", self._reader or ""):
                await waiting.await_(change, left)

    def _waits_to_put(
        self, item: T, timeout: DurationLike | None
    ) -> Iterator[tuple[Future[None], float | None]]:
        """What to wait for and how long, until the item is in."""
        give_up_at = math.inf if timeout is None else time.monotonic() + seconds(timeout)
        while not self.try_put(item):
            if (left := give_up_at - time.monotonic()) <= 0:
                raise ChannelFull(f"The channel of {self._reader} holds {self.capacity} items already.")
            with self._next_change() as change:
                if self._open and len(self._items) >= self.capacity:
                    yield change, None if timeout is None else left

    def _why_closed(self) -> str:
        if self._reader is not None:
            return f"{self._reader} has stopped reading its channel."
        return (
            "No service reads this channel in this process. Declare one with @service(channel=...); it runs "
            "in web processes and `seawall services`. In a test, use seawall.testing.reading."
        )

    @contextmanager
    def _next_change(self) -> Iterator[Future[None]]:
        """Yield a future that is done at the channel's next change.

        Check the channel's state inside the block, so that a change just before the wait is not missed.
        """
        change: Future[None] = Future()
        with self._lock:
            self._waiters.add(change)
        try:
            yield change
        finally:
            self._waiters.discard(change)  # Without the lock: the garbage collector may be the caller.

    def _wake(self) -> None:
        with self._lock:
            woken, self._waiters = self._waiters.copy(), set()
        for change in woken:
            change.set_result(None)


@dataclass(frozen=True)
class Receiver(Generic[T]):
    """The receiving end of a channel. It is a separate class because users of `Channel` only send."""

    channel: Channel[T]

    def open(self, reader: str) -> None:
        with self.channel._lock:
            self.channel._reader, self.channel._open = reader, True

    def close(self) -> None:
        """Refuse new items. Those that are in can still be taken."""
        with self.channel._lock:
            self.channel._open = False
        self.channel._wake()

    def take(self, max_items: int) -> list[T]:
        """Wait for the oldest items. There are none only once the channel is closed and empty."""
        while True:
            with self.channel._next_change() as change:
                with self.channel._lock:
                    count = min(max_items, self.channel.waiting)
                    items = [self.channel._items.popleft() for _ in range(count)]
                    if items or not self.channel._open:
                        break
                waiting.wait(change)
        self.channel._wake()
        return items

    def discard(self) -> int:
        """Drop what is left, and say how much that was."""
        with self.channel._lock:
            count = self.channel.waiting
            self.channel._items.clear()
        return count
