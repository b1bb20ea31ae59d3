"""Asks a running atomic job or step on SQLite to stop, through a file beside the database.

Such a job holds the only write lock, so the request cannot be written to its row. All the processes that use
one SQLite database are on one host, and see the same files.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from django.db import connection

from jobs.definition.registry import find
from jobs.models import Job, State, Step


class Request(NamedTuple):
    job: Job
    is_first: bool  # False if the job had been asked already, as by the first half of a double click.


def applies_to(job: Job) -> bool:
    if connection.vendor != "sqlite" or connection.in_atomic_block:  # Then this process has the lock.
        return False
    if job.state != State.RUNNING:
        return False
    if (definition := find(job.name)) is None or definition.atomic:
        return True
    return job.steps.filter(kind=Step.Kind.RUN, finished_at=None).exists()


def create(job: Job, by: str) -> Request | None:
    """Create the file if the job may have SQLite's lock. It holds who asks."""
    if not applies_to(job) or (path := _path(job.id, job.claim)) is None:
        return None
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(by)
    except FileExistsError:
        return Request(job, is_first=False)
    except OSError:  # The request then waits for the lock, like any other write.
        return None
    return Request(job, is_first=True)


def read(job: Job) -> str | None:
    """Who has asked this attempt to stop, or None if there is no file."""
    if not exists(job.id, job.claim):
        return None
    with suppress(OSError):
        if path := _path(job.id, job.claim):
            return path.read_text("utf-8", "replace")[:255]
    return ""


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
