"""Asks a running atomic job on SQLite to stop, through an empty file beside the database.

Such a job holds the only write lock, so the request cannot be written to its row. All the processes that use
one SQLite database are on one host, and see the same files.
"""

import os
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from django.db import connection

from jobs.definition.registry import find
from jobs.models import Job, State


def create(job_id: UUID) -> Job | None:
    """Create the file if the job is atomic and is running on SQLite. Returns the job if it did."""
    if connection.vendor != "sqlite" or connection.in_atomic_block:  # Then this process has the lock.
        return None
    job = Job.objects.filter(id=job_id, state=State.RUNNING).only("name", "claim").first()
    if job is None or ((definition := find(job.name)) and not definition.atomic):
        return None
    with suppress(OSError):  # The request then waits for the lock, like any other write.
        if path := _path(job.id, job.claim):
            path.touch()
            return job
    return None


def exists(job_id: UUID, claim: UUID | None) -> bool:
    return (path := _path(job_id, claim)) is not None and os.path.exists(path)


def remove(job: Job) -> None:
    with suppress(OSError):
        if path := _path(job.id, job.claim):
            path.unlink()


def _path(job_id: UUID, claim: UUID | None) -> Path | None:
    if connection.vendor != "sqlite":
        return None
    connection.ensure_connection()
    # From SQLite, since the name in the settings may be relative, a link or a URI.
    with connection.wrap_database_errors:
        file = connection.connection.execute("PRAGMA database_list").fetchall()[0][2]
    return Path(f"{file}-cancel-{job_id}-{claim}") if file else None
