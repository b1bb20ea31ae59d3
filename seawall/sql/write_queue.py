"""Makes SQLite's writers take turns.

SQLite keeps no queue for its write lock. A waiter sleeps and tries again, ever more rarely, so newcomers
overtake it. Here the threads of a process queue in order of arrival. The first of them takes a ticket among
the processes, and only the oldest ticket tries the lock. Its turn ends when its statement returns, so the
next writer is already trying when the transaction commits.
"""

import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from typing import TypeVar
from weakref import WeakSet

from django.db import OperationalError, connection

from seawall import cancellation
from seawall.cancellation import waiting
from seawall.processes.state import per_process
from seawall.sql import statements
from seawall.sql.tickets import Ticket

T = TypeVar("T")

# The pause between tries is a share of the wait so far. It must stay well below the life of a ticket.
MIN_PAUSE, MAX_PAUSE, PAUSE_SHARE = 0.0001, 0.005, 0.1

# Not SQLITE_BUSY_SNAPSHOT: that connection is still reading an older state, and no wait will help it.
_WORTH_WAITING = frozenset({sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY})
_LOCK_TIMEOUT_OR_DEADLOCK = ("55P03", "40P01")


class _Queue:
    """The threads of this process that want to write to one file."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turns: deque[Future[None]] = deque()

    @contextmanager
    def turn(self, timeout: float) -> Iterator[None]:
        """Runs the block after those of the threads that came earlier, or else after `timeout`."""
        mine: Future[None] = Future()
        try:
            with self._lock:
                self._turns.append(mine)
                first = self._turns[0] is mine
            if not first:
                waiting.wait(mine, timeout)
            yield
        finally:
            with self._lock:
                first = self._turns[0] is mine
                self._turns.remove(mine)
                if first and self._turns:
                    self._turns[0].set_result(None)


_queues: per_process[dict[str, _Queue]] = per_process(dict)


def _queue_for(file: str) -> _Queue:
    return _queues().get(file) or _queues().setdefault(file, _Queue())


class WriteQueue:
    """Runs the writes of one open SQLite connection in their turn."""

    def __init__(self, driver: sqlite3.Connection) -> None:
        self._driver = driver
        self._file = ""
        # A write that returns rows keeps the lock until they have all been fetched.
        self._returning: WeakSet[sqlite3.Cursor] = WeakSet()
        self._entered = False  # Another execute wrapper may write from inside our turn.

    def applies_to(self, sql: object) -> bool:
        if self._entered or not statements.takes_write_lock(sql):
            return False
        try:
            if not self._file:
                self._file = self._driver.execute("PRAGMA database_list").fetchall()[0][2]
            # A database in memory has no file. An open transaction may already have the lock.
            return bool(self._file) and not self._driver.in_transaction
        except sqlite3.Error:
            return False  # The statement meets the same error, which Django then translates.

    def run(self, statement: Callable[[], T], sql: str, many: bool) -> T:
        try:
            self._entered = True
            with _busy_timeout(self._driver, at_most=0) as usual:
                result = self._in_turn(statement, usual, repeatable=self._can_repeat(sql, many))
        finally:
            self._entered = False
        if isinstance(result, sqlite3.Cursor) and result.description:
            self._returning.add(result)
        return result

    def _in_turn(self, statement: Callable[[], T], timeout: float, *, repeatable: bool) -> T:
        deadline = time.monotonic() + timeout
        if self._returning and repeatable:  # We may have the very lock that the queue is waiting for.
            with _unless_busy():
                return statement()
        with _queue_for(self._file).turn(timeout), closing(Ticket(self._file)) as ticket:
            began = time.monotonic()
            while (now := time.monotonic()) < deadline:
                if ticket.is_first():
                    if not repeatable:
                        _set_busy_timeout(self._driver, deadline - now)
                        break
                    with _unless_busy():
                        return statement()
                ticket.renew()
                time.sleep(min(MAX_PAUSE, max(MIN_PAUSE, (now - began) * PAUSE_SHARE)))
                cancellation.check()
            return statement()  # Also when the time has run out, so that the error is SQLite's own.

    def _can_repeat(self, sql: str, many: bool) -> bool:
        # A batch commits row by row. Without a write-ahead log a commit waits for readers, and only
        # SQLite's own wait keeps new readers out meanwhile.
        return not many and (statements.begins_immediate(sql) or os.path.exists(f"{self._file}-wal"))


def _set_busy_timeout(driver: sqlite3.Connection, seconds: float) -> None:
    driver.execute(f"PRAGMA busy_timeout = {round(seconds * 1000)}").close()


@contextmanager
def _busy_timeout(driver: sqlite3.Connection, at_most: float) -> Iterator[float]:
    """Shorten SQLite's own wait for its lock during the block, and yield the usual wait in seconds."""
    usual = driver.execute("PRAGMA busy_timeout").fetchall()[0][0] / 1000
    try:
        _set_busy_timeout(driver, min(usual, at_most))
        yield usual
    finally:
        # The block may have closed the connection, and that error must not hide the block's own result.
        with suppress(sqlite3.Error):
            _set_busy_timeout(driver, usual)


@contextmanager
def _unless_busy() -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        if getattr(error.__cause__, "sqlite_errorcode", None) not in _WORTH_WAITING:
            raise


def is_busy(error: OperationalError) -> bool:
    """Whether a statement gave up waiting for a lock, on SQLite or on PostgreSQL."""
    if (code := getattr(error.__cause__, "sqlite_errorcode", None)) is not None:
        return bool(code & 0xFF == sqlite3.SQLITE_BUSY)
    return getattr(error.__cause__, "sqlstate", None) in _LOCK_TIMEOUT_OR_DEADLOCK


def waiting_at_most(seconds: float) -> AbstractContextManager[object]:
    """Shorten the wait of each write in the block for SQLite's lock."""
    if connection.vendor != "sqlite":
        return nullcontext()
    connection.ensure_connection()
    return _busy_timeout(connection.connection, seconds)
