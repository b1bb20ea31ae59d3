"""Transactions for the tables that are used as queues."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction

from seawall.config import config

_MAX_IDLE_MILLISECONDS = 2**31 - 1
# A queue's table fills and empties faster than its statistics follow, so the planner may take it for empty
# and read all of it. A bitmap scan would also visit the same dead rows again and again until a vacuum.
_INDEX_SCANS = [f"SET LOCAL {name} = off" for name in ("enable_seqscan", "enable_bitmapscan", "jit")]


def idle_limit(length: float) -> int:
    """Seconds as a value for PostgreSQL's `idle_in_transaction_session_timeout`."""
    return min(int(length * 1000), _MAX_IDLE_MILLISECONDS)


@contextmanager
def bounded_transaction(*, index_scans: bool = False) -> Iterator[None]:
    """A transaction that PostgreSQL ends if its process stays silent for one lease.

    Others skip locked rows, so a process that froze while holding one would keep that row for ever.
    With `index_scans`, its queries follow an index wherever one fits.
    """
    outermost = not connection.in_atomic_block
    with transaction.atomic():
        if outermost and connection.vendor == "postgresql":
            idle = f"SET LOCAL idle_in_transaction_session_timeout = {idle_limit(config().jobs.lease)}"
            with connection.cursor() as cursor:
                cursor.execute("; ".join([idle, *(_INDEX_SCANS if index_scans else ())]))
        yield
