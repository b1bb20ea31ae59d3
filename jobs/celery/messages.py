"""The broker's messages. They only say that a queue has work, so losing one loses no job.

A message calls the task `DRAIN` with a `queue` and a `priority`.
"""

from contextlib import suppress
from uuid import UUID

VERSION = 2
DRAIN = "seawall:drain"  # No job's task can have this name.


def task_name(job_name: str) -> str:
    return f"seawall.{job_name}"


def job_of(task_id: object) -> UUID | None:
    """An attempt's task id is its job's id, a dot and random digits, so that Flower shows each apart."""
    job_id, dot, _ = str(task_id).partition(".")
    with suppress(ValueError):
        return UUID(job_id) if dot else None
    return None
