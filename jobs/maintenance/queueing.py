"""Moves jobs into and out of their queues in batches, and makes up for wake-ups that were lost."""

from collections.abc import Collection

from django.db.models import QuerySet
from django.db.models.functions import Now

from jobs import events
from jobs.definition.decorator import known_names
from jobs.models import Job, PausedQueue, State
from jobs.storage import limits, wakeups
from seawall.sql.transactions import bounded_transaction

BATCH = 500
MAX_BATCHES = 10  # In one go, so that other duties get their turn.
IN_LINE = ("-priority", "run_at", "id")


def queue_due_jobs() -> int:
    return queue(Job.objects.filter(state=State.SCHEDULED, run_at__lte=Now()).order_by("run_at"))


def queue(jobs: QuerySet[Job]) -> int:
    moved = _move(jobs, State.QUEUED)
    wakeups.send_for(moved)
    return len(moved)


def set_paused_jobs_aside() -> int:
    """No claim takes them anyway. This shows why they wait, and keeps them from holding a limit's places."""
    moved: list[Job] = []
    for name in PausedQueue.objects.values_list("name", flat=True):
        for state in (State.BLOCKED, State.QUEUED):
            moved += _move(Job.objects.filter(state=state, queue=name).order_by(*IN_LINE), State.PAUSED)
    for key in {job.limit_key for job in moved if job.promoted}:
        limits.promote(key)
    return len(moved)


def wake_for_waiting_jobs(queues: Collection[str]) -> None:
    """Call it while this worker has room for a job. It is all that a lost message needs."""
    for name in queues:
        wakeups.send_for(_in_line(name).filter(name__in=known_names())[:1])


def report_unknown_jobs(queues: Collection[str]) -> None:
    for name in queues:
        for job in _in_line(name)[:1]:
            if job.name not in known_names():
                events.unknown(job=job.name, id=job.id)


def _in_line(queue: str) -> QuerySet[Job]:
    return Job.objects.filter(state=State.QUEUED, queue=queue).order_by(*IN_LINE).only(*limits.FIELDS)


def _move(jobs: QuerySet[Job], state: State) -> list[Job]:
    """Giving `jobs` this state must take them out of `jobs`."""
    moved: list[Job] = []
    for _ in range(MAX_BATCHES):
        # The usual case, in which SQLite's write lock is not needed. `exists()` would drop the order, and
        # PostgreSQL would then look for a match through the whole backlog.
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
