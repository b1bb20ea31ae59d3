"""Moves jobs into and out of their queues in batches."""

from collections.abc import Collection

from django.db.models import QuerySet
from django.db.models.functions import Now

from jobs import events
from jobs.definition.registry import known_names
from jobs.models import Job, PausedQueue, State
from jobs.storage import limits, wakeups
from seawall.sql.transactions import bounded_transaction

BATCH = 500
MAX_BATCHES = 10  # In one call, so that other maintenance gets its turn.
QUEUE_ORDER = ("-priority", "run_at", "id")


def queue_due_jobs() -> int:
    return queue(Job.objects.filter(state=State.SCHEDULED, run_at__lte=Now()).order_by("run_at"))


def queue(jobs: QuerySet[Job]) -> int:
    moved = _move(jobs, State.QUEUED)
    wakeups.send_for(moved)
    return len(moved)


def mark_paused_jobs() -> int:
    """Workers skip a paused queue anyway. The state shows why its jobs wait, and frees their permits."""
    moved: list[Job] = []
    for name in PausedQueue.objects.values_list("name", flat=True):
        for state in (State.BLOCKED, State.QUEUED):
            moved += _move(Job.objects.filter(state=state, queue=name).order_by(*QUEUE_ORDER), State.PAUSED)
    for key in {job.limit_key for job in moved if job.promoted}:
        limits.promote(key)
    return len(moved)


def waiting_priorities(queues: Collection[str]) -> dict[str, int]:
    """For each queue with a job that this process could start, the priority of the first."""
    return {name: job.priority for name in queues for job in _queued(name).filter(name__in=known_names())[:1]}


def report_unknown_jobs(queues: Collection[str]) -> None:
    for name in queues:
        for job in _queued(name)[:1]:
            if job.name not in known_names():
                events.unknown(job=job.name, id=job.id)


def _queued(queue: str) -> QuerySet[Job]:
    return Job.objects.filter(state=State.QUEUED, queue=queue).order_by(*QUEUE_ORDER).only(*limits.FIELDS)


def _move(jobs: QuerySet[Job], state: State) -> list[Job]:
    """Move `jobs` to `state` in batches. The queryset must not match rows in that state."""
    moved: list[Job] = []
    for _ in range(MAX_BATCHES):
        # Usually there is nothing to move, and this check needs no write lock on SQLite. `exists()` would
        # drop the order, and PostgreSQL would then search the whole backlog for a match.
        if not jobs.values_list("id")[:1]:
            break
        with bounded_transaction(index_scans=True):
            batch = list(jobs.select_for_update(skip_locked=True).only(*limits.FIELDS)[:BATCH])
            Job.objects.filter(id__in=[job.id for job in batch]).update(
                state=state, queued_at=Now(), promoted=False
            )
        moved += batch
        if len(batch) < BATCH:
            break
    return moved
