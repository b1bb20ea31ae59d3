"""Transactions for the tables that are used as queues."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DEFAULT_DB_ALIAS, DatabaseError, OperationalError, connection, connections, transaction

_MAX_IDLE_MILLISECONDS = 2**31 - 1
# A queue's table fills and empties faster than its statistics follow, so the planner may take it for empty
# and read all of it. A bitmap scan would also visit the same dead rows again and again until a vacuum.
_INDEX_SCANS = [f"SET LOCAL {name} = off" for name in ("enable_seqscan", "enable_bitmapscan", "jit")]
_READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"

_default_levels: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # By the driver's connection.
# Seconds that a process may stay silent in a transaction. With the jobs app, `jobs.lease` replaces this.
lease: Callable[[], float] = partial(float, 30)


class LockTimeout(DatabaseError):
    """Another transaction has kept a row locked for longer than this one would wait."""


def idle_limit(length: float) -> int:
    """Seconds as a value for PostgreSQL's `idle_in_transaction_session_timeout`."""
    return min(int(length * 1000), _MAX_IDLE_MILLISECONDS)


@contextmanager
def bounded_transaction(*, index_scans: bool = False, lock_timeout: float | None = None) -> Iterator[None]:
    """A transaction that PostgreSQL ends if its process stays silent for one lease.

    Other processes skip locked rows, so one that froze while it held a lock would keep that row for ever.
    With `index_scans`, its queries follow an index wherever one fits. After waiting `lock_timeout` for a row,
    it raises `LockTimeout`.

    It runs at READ COMMITTED whatever the project has chosen: after waiting for a lock, it must see what the
    lock's holder wrote.
    """
    outermost = not connection.in_atomic_block
    level = [_READ_COMMITTED] if outermost and connection.get_autocommit() else []
    try:
        with transaction.atomic():
            if outermost and connection.vendor == "postgresql":
                limits = [f"SET LOCAL idle_in_transaction_session_timeout = {idle_limit(lease())}"]
                limits += [f"SET LOCAL lock_timeout = {idle_limit(lock_timeout)}"] if lock_timeout else []
                with connection.cursor() as cursor:
                    cursor.execute("; ".join([*level, *limits, *(_INDEX_SCANS if index_scans else ())]))
            yield
    except OperationalError as error:
        if (
            lock_timeout
            and getattr(cause := error.__cause__, "sqlstate", getattr(cause, "pgcode", None)) == "55P03"
        ):
            raise LockTimeout(*error.args) from error
        raise


def read_committed() -> AbstractContextManager[None]:
    """Run one statement outside a transaction at READ COMMITTED, whatever the server's default level is."""
    database = connections[DEFAULT_DB_ALIAS]
    if database.vendor != "postgresql" or database.in_atomic_block:
        return nullcontext()
    if database.connection is None or database.connection not in _default_levels:
        with database.cursor() as cursor:
            cursor.execute("SHOW default_transaction_isolation")
            _default_levels[database.connection] = cursor.fetchone()[0]
    level = _default_levels[database.connection]
    return nullcontext() if level == "read committed" else bounded_transaction()
