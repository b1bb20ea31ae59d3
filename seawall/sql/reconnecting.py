"""Writes that must outlast a short outage of the database."""

import time
from collections.abc import Callable
from typing import TypeVar

from django.db import InterfaceError, OperationalError, connection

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
