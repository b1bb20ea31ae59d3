"""Durable jobs and schedules on Celery. The row is the job; a message only says that a queue has work."""

from jobs import steps
from jobs.definition.decorator import JobFunction, job
from jobs.errors import BacklogFull, BadArguments, Fail, JobError, KeyConflict, Retry, Snooze
from jobs.execution.context import CurrentJob, current_job
from jobs.execution.shutdown import shutdown_limit

__all__ = [
    "BacklogFull",
    "BadArguments",
    "CurrentJob",
    "Fail",
    "JobError",
    "JobFunction",
    "KeyConflict",
    "Retry",
    "Snooze",
    "current_job",
    "job",
    "shutdown_limit",
    "steps",
]
