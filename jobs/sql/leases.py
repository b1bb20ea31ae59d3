"""Finds the rows whose holder has stopped renewing their lease."""

from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Now

from seawall.sql.transactions import bounded_transaction

BATCH = 500


class ExpiredLeases:
    """A lease counts as lost when two sweeps in a row find it expired and unchanged.

    One is not enough: after a database restart, or a long write on SQLite, healthy leases have run out
    too, and their heartbeats are about to land.
    """

    def __init__(self) -> None:
        self._seen: set[tuple[Any, datetime]] = set()

    def sweep(self, running: QuerySet[Any]) -> dict[Any, datetime]:
        """The `lease_until` of each lost row, by its primary key. Check it again under the row's lock."""
        expired = running.filter(lease_until__lt=Now()).order_by("lease_until")
        seen, self._seen = self._seen, set()
        if expired.exists():
            # Read under the lock: while another writer holds SQLite's lock, no heartbeat can be written.
            with bounded_transaction():
                locked = expired.select_for_update(skip_locked=True)
                self._seen = set(locked.values_list("pk", "lease_until")[:BATCH])
        return dict(self._seen & seen)
