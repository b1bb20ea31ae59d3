"""Writes a running job's progress where others can see it, a few times a second at most."""

import math
import time
from contextlib import closing, suppress

from django.db import DEFAULT_DB_ALIAS, Error, connection, connections

from jobs.errors import JobError
from jobs.models import Job
from jobs.storage import claims
from seawall.formatting import one_line, shorten
from seawall.sql.transactions import read_committed

WRITES_PER_SECOND = 2
BURST = 5  # Allows a few quick steps, so that a long step after them is still shown.


class Progress:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._spent_until = -math.inf

    def report(self, done: float, total: float, note: str) -> None:
        if not (0 <= done < math.inf and 0 <= total < math.inf):
            raise JobError("Progress is how much is done of a total, and neither is negative or infinite.")
        # The attempt's outcome stores these too, so the last report is never lost.
        self._job.progress = float(min(1, done / total)) if total else 1.0
        self._job.progress_note = shorten(one_line(shorten(str(note), 200)), 200)
        now = time.monotonic()
        if self._spent_until <= now:
            self._spent_until = (
                max(self._spent_until, now - BURST / WRITES_PER_SECOND) + 1 / WRITES_PER_SECOND
            )
            self._write()

    def _write(self) -> None:
        job = self._job
        if not connection.in_atomic_block:
            with suppress(Error), read_committed():  # The work matters more than the report.
                claims.held(job).update(progress=job.progress, progress_note=job.progress_note)
        elif connection.vendor == "postgresql":  # SQLite lets no second connection write.
            with suppress(Error), closing(connections.create_connection(DEFAULT_DB_ALIAS)) as aside:
                # The job's own transaction may hold the row, and would be waited for without end.
                table = Job._meta.db_table
                aside.cursor().execute(
                    f"UPDATE {table} SET progress = %s, progress_note = %s WHERE id IN "
                    f"(SELECT id FROM {table} WHERE id = %s AND claim = %s FOR NO KEY UPDATE SKIP LOCKED)",
                    [job.progress, job.progress_note, job.id, job.claim],
                )
