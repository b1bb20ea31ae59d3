from django.db.models import IntegerChoices, TextChoices


class State(TextChoices):
    WAITING = "waiting"  # For other jobs to end: those that it names, or those ahead in its line.
    SCHEDULED = "scheduled"  # Waits for `run_at`: delayed, snoozed or between attempts.
    QUEUED = "queued"  # Due, and waits for a worker.
    PAUSED = "paused"  # Due, but its queue is paused.
    BLOCKED = "blocked"  # Due, but at its concurrency or rate limit.
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # Waits for a person to retry or cancel it.
    CANCELLED = "cancelled"


PENDING = (State.WAITING, State.SCHEDULED, State.QUEUED, State.PAUSED, State.BLOCKED)
FINISHED = (State.SUCCEEDED, State.CANCELLED)  # Nobody need look at these again, so they are pruned.
ENDED = (*FINISHED, State.FAILED)


class Priority(IntegerChoices):
    """There are four because Celery keeps four lists for each queue in Redis."""

    LOW = -1
    NORMAL = 0
    HIGH = 1
    URGENT = 2


class Outcome(TextChoices):
    """How one attempt ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CRASHED = "crashed"  # Its process died, or stopped renewing its lease.
    SNOOZED = "snoozed"  # Also one that a shutdown put back.
    CANCELLED = "cancelled"


# What `Job.cancelled_by` holds. The first two are followed by a name and an id.
BY_OPERATOR, BY_JOB = "operator ", "job "
BY_CELERY = "a revoke in Celery or Flower"
BY_EXPIRY = "its expiry, because it had not started in time"
BY_SUCCESSOR = "a newer job with its debounce key, which runs in place of its retry"
BY_CODE = "a call of jobs.control.cancel"
