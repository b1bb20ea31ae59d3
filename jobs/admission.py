"""Starts a queued job, or sets it aside if its queue is paused or its limit is reached.

A job that is set aside has no message and occupies no worker, so it delays no other job.
"""

from uuid import UUID

from jobs import claims, limits
from jobs.models import Job, PausedQueue, State
from seawall.sql.transactions import bounded_transaction


def start(job_id: UUID, worker: str, task_id: str = "") -> Job | None:
    if started := claims.claim(job_id, worker, task_id):
        return started
    row = Job.objects.filter(id=job_id, state=State.QUEUED)
    job = row.only(*limits.FIELDS).first()
    if job is None:
        return None
    if PausedQueue.objects.filter(name=job.queue).exists():
        row.update(state=State.PAUSED, promoted=False)  # If it was resumed just now, upkeep notices.
        if job.promoted:
            limits.pass_on(job)
        return None
    if not job.limit_key:  # Its queue was resumed just now.
        return claims.claim(job_id, worker, task_id)
    with bounded_transaction():
        limit = limits.Limit(job.limit_key)
        if not limit.admits(job):
            if not row.filter(limit_key=job.limit_key).update(state=State.BLOCKED, promoted=False):
                return claims.claim(job_id, worker, task_id)  # Its limits were lifted just now.
            limit.promote()
            return None
        if started := claims.claim(job_id, worker, task_id, admitted=True):
            limit.count(started)
        return started
