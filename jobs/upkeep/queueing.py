"""Sends messages for jobs that need one: those whose time has come, and those whose message is lost."""

from django.db.models import QuerySet
from django.db.models.functions import Now

from jobs.celery.publishing import publisher
from jobs.models import Job, State
from seawall.sql import clock
from seawall.sql.transactions import bounded_transaction

BATCH = 200
MOST_BATCHES = 25  # In one go, so that other duties get their turn.


def queue_due_jobs() -> int:
    return send(Job.objects.filter(state=State.SCHEDULED, run_at__lte=Now()).order_by("run_at"))


def send(jobs: QuerySet[Job]) -> int:
    """Mark `jobs` as queued just now, which must take them out of `jobs`, and send a message for each."""
    sent = 0
    for _ in range(MOST_BATCHES):
        # The usual case, in which SQLite's write lock is not needed. `exists()` would drop the order, and
        # PostgreSQL would then look for a match through the whole backlog.
        if not jobs.values_list("id")[:1]:
            break
        with bounded_transaction():
            batch = list(jobs.select_for_update(skip_locked=True).only("name", "queue", "priority")[:BATCH])
            now = clock.now()
            Job.objects.filter(id__in=[job.id for job in batch]).update(state=State.QUEUED, queued_at=now)
        for job in batch:
            job.queued_at = now
        publisher().wake(batch)
        sent += len(batch)
        if len(batch) < BATCH:
            break
    return sent
