"""Work that must outlast a short outage of the database, or a session that has frozen."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connection, connections

from seawall.cancellation import timers

T = TypeVar("T")

RETRY_TIMEOUT = 60.0


def retry_on_disconnect(write: Callable[[], T]) -> T:
    """Repeat a conditional write while the database restarts or, on SQLite, stays locked."""
    give_up_at = time.monotonic() + RETRY_TIMEOUT
    pause = 0.0
    while True:
        try:
            return write()
        except (OperationalError, InterfaceError):
            if connection.in_atomic_block or time.monotonic() >= give_up_at:
                raise
            connection.close()
            time.sleep(pause)
            pause = min(1.0, pause * 2 + 0.05)


@contextmanager
def disconnecting_after(seconds: float) -> Iterator[None]:
    """Break this thread's PostgreSQL connection if the block takes longer, so that its statement raises.

    A frozen session answers neither a statement nor the request to cancel it, and TCP reports no error.
    """
    database: Any = connections[DEFAULT_DB_ALIAS]

    def disconnect() -> None:
        if database.vendor == "postgresql" and (driver := database.connection):
            with (
                suppress(OSError, database.Database.Error),
                socket.socket(fileno=os.dup(driver.fileno())) as copy,
            ):
                copy.shutdown(socket.SHUT_RDWR)

    timer = timers.call_at(time.monotonic() + seconds, disconnect)
    try:
        yield
    finally:
        timer.cancel()
