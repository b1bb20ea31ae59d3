"""Lets the requests on an event loop share one statement, and so one round trip and one commit.

A thread writes whatever has been submitted since its last write. An item that is alone waits for nothing.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, NamedTuple, TypeVar

from django.db import connection, connections

from seawall import Cancelled, cancellation
from seawall.cancellation import waiting
from seawall.processes.state import start_thread

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

MAX_GROUP_SIZE = 500
MAX_WRITERS = 8
# Another writer starts after this many seconds, since the previous group may be waiting for a row lock.
MAX_WAIT = 0.05
IDLE_TIMEOUT = 2.0  # A thread with nothing to write for this long ends, and gives its connection back.
GRACE = 5.0  # How long a cancelled request still waits to learn whether its item was written.


class _Entry(NamedTuple, Generic[ItemT, ResultT]):
    item: ItemT
    written: Future[ResultT]


class GroupCommit(Generic[ItemT, ResultT]):
    """Collects items into groups for `write`, which returns a result or an error for each item.

    `write` must be safe to repeat. If it raises, each item is written again on its own, although the first
    commit may have succeeded. An error from `submit` has `may_have_reached` if the item may be written.
    """

    def __init__(self, write: Callable[[Sequence[ItemT]], Sequence[ResultT | Exception]]) -> None:
        self._write = write
        self._queue: deque[_Entry[ItemT, ResultT]] = deque()
        self._retries: deque[_Entry[ItemT, ResultT]] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._writers = self._idle = 0
        self._taken_at = 0.0

    async def submit(self, item: ItemT) -> ResultT:
        cancellation.check()
        written: Future[ResultT] = Future()
        try:
            with self._changed:
                self._queue.append(_Entry(item, written))
                self._find_writer()
            while not await waiting.await_(written, MAX_WAIT):
                with self._changed:
                    self._find_writer()
        except (Cancelled, RuntimeError) as error:  # The second means that no thread could be started.
            if written.cancel():
                raise
            with cancellation.shield():
                if not await waiting.await_(written, GRACE):
                    error.may_have_reached = True  # type: ignore[union-attr]
                    raise
        return written.result()

    def _find_writer(self) -> None:
        now = time.monotonic()
        is_blocked = not self._writers or now - self._taken_at >= MAX_WAIT
        if self._idle:
            self._changed.notify()
        elif (self._queue or self._retries) and is_blocked and self._writers < MAX_WRITERS:
            start_thread("group-commit", self._run)
            self._writers, self._taken_at = self._writers + 1, now

    def _run(self) -> None:
        try:
            while (taken := self._take()) is not None:
                if taken[0]:
                    self._commit(*taken)
        finally:
            connections.close_all()

    def _take(self) -> tuple[list[_Entry[ItemT, ResultT]], bool] | None:
        """Return the next group and whether it is a retry, or None if this thread should end.

        Only one thread waits for more work. Any other ends as soon as the queue is empty.
        """
        with self._changed:
            if not (self._queue or self._retries or self._idle):
                self._idle += 1
                self._changed.wait_for(lambda: self._queue or self._retries, IDLE_TIMEOUT)
                self._idle -= 1
            if not (self._queue or self._retries):
                self._writers -= 1
                return None
            self._taken_at = time.monotonic()
            if self._retries:
                return [self._retries.popleft()], True
            taken = [self._queue.popleft() for _ in range(min(len(self._queue), MAX_GROUP_SIZE))]
        return [each for each in taken if each.written.set_running_or_notify_cancel()], False

    def _commit(self, group: list[_Entry[ItemT, ResultT]], is_retry: bool) -> None:
        results: Sequence[ResultT | Exception]
        is_connected = False
        try:
            connection.ensure_connection()
            is_connected = True
            results = self._write([each.item for each in group])
        except Exception as error:
            if connection.connection and not connection.is_usable():
                connection.close()
            # The cause may be one item, or a connection that the server has closed since its last use.
            if is_connected and not is_retry:
                with self._changed:
                    self._retries.extend(group)
                return
            error.may_have_reached = is_retry  # type: ignore[attr-defined]
            results = [error] * len(group)
        for (_, written), result in zip(group, results, strict=True):
            if isinstance(result, Exception):
                written.set_exception(result)
            else:
                written.set_result(result)
