"""Lets the requests on an event loop share one statement, and so one round trip and one commit.

A thread writes whatever has been submitted since its last write. An item that is alone waits for nothing.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from django.db import connection, connections

from seawall import Cancelled, cancellation
from seawall.cancellation import waiting
from seawall.processes.state import start_thread

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

MAX_GROUP_SIZE = 500
MAX_WRITERS = 8
MAX_WAIT = 0.05  # For the previous group, whose statement may be blocked by a lock on one of its rows.
IDLE_TIMEOUT = 2.0  # A thread with nothing to write for this long ends, and gives its connection back.
GRACE = 5.0  # How long a cancelled request still waits to learn whether its item was written.


class GroupCommit(Generic[ItemT, ResultT]):
    """`write` returns a result or an error for each item. It must be safe to repeat, because after it has
    raised, each item is written again alone, and the first commit may have gone through.
    """

    def __init__(self, write: Callable[[Sequence[ItemT]], Sequence[ResultT | Exception]]) -> None:
        self._write = write
        self._queue: deque[tuple[ItemT, Future[ResultT]]] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._writers = self._idle = 0
        self._taken_at = 0.0

    async def submit(self, item: ItemT) -> ResultT:
        """If it is cancelled, the error's `may_have_reached` says whether the item may be written."""
        cancellation.check()
        written: Future[ResultT] = Future()
        with self._changed:
            self._queue.append((item, written))
            self._find_writer()
        try:
            while not await waiting.await_(written, None if written.running() else MAX_WAIT):
                with self._changed:
                    self._find_writer()
        except Cancelled as error:
            if written.cancel():
                raise
            with cancellation.shield():
                if not await waiting.await_(written, GRACE):
                    error.may_have_reached = True  # type: ignore[attr-defined]
                    raise
        return written.result()

    def _find_writer(self) -> None:
        now = time.monotonic()
        if self._idle:
            self._changed.notify()
        elif (
            self._queue
            and self._writers < MAX_WRITERS
            and (not self._writers or now - self._taken_at >= MAX_WAIT)
        ):
            start_thread("group-commit", self._run)
            self._writers, self._taken_at = self._writers + 1, now

    def _run(self) -> None:
        try:
            while (group := self._take()) is not None:
                if group:
                    self._commit(group)
        finally:
            connections.close_all()

    def _take(self) -> list[tuple[ItemT, Future[ResultT]]] | None:
        """None tells the thread to end. While one thread is idle, no other needs to be."""
        with self._changed:
            if not self._queue and not self._idle:
                self._idle += 1
                self._changed.wait_for(lambda: self._queue, IDLE_TIMEOUT)
                self._idle -= 1
            if not self._queue:
                self._writers -= 1
                return None
            self._taken_at = time.monotonic()
            taken = [self._queue.popleft() for _ in range(min(len(self._queue), MAX_GROUP_SIZE))]
        return [each for each in taken if each[1].set_running_or_notify_cancel()]

    def _commit(self, group: list[tuple[ItemT, Future[ResultT]]], is_retry: bool = False) -> None:
        results: Sequence[ResultT | Exception]
        try:
            results = self._write([item for item, _ in group])
        except Exception as error:
            results = [error] * len(group)
            # The cause may be one item, or a connection that the server has closed since its last use.
            if not is_retry and _reconnect():
                for each in group:
                    self._commit([each], is_retry=True)
                return
        for (_, written), result in zip(group, results, strict=True):
            if isinstance(result, Exception):
                written.set_exception(result)
            else:
                written.set_result(result)


def _reconnect() -> bool:
    try:
        connection.close()
        connection.ensure_connection()
    except Exception:
        return False
    return True
