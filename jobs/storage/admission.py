"""Starts a queued job, or makes it wait for its turn or its limit.

Such a job leaves its queue and occupies no worker, so it delays no other job.
"""

from collections.abc import MutableSequence
from uuid import UUID

from jobs.models import Job, State
from jobs.storage import claims, debouncing, limits, lines
from seawall.sql.transactions import bounded_transaction


def start(
    job_id: UUID, worker: str, claim: UUID, saturated: MutableSequence[str] | None = None
) -> Job | None:
    """A limit's key is added to `saturated` if that limit has more queued jobs than one call can block."""
    if started := claims.claim(job_id, worker, claim):
        return started
    job = Job.objects.filter(id=job_id, state=State.QUEUED).only(*limits.FIELDS, "line", "place").first()
    if job is None:
        return None
    if job.debounce_key:  # The job ahead may have failed before this one was committed.
        with bounded_transaction(index_scans=True):
            debouncing.supersede(job.line)
    if job.line and not lines.admits(job):
        return None
    if not job.limit_key:
        return claims.claim(job_id, worker, claim) if job.line else None
    with bounded_transaction(index_scans=True):
        limit = limits.Limit(job.limit_key)
        queued = Job.objects.filter(id=job_id, state=State.QUEUED, limit_key=job.limit_key)
        if not queued.select_for_update(no_key=True, skip_locked=True).exists():
            return None  # Another process has dealt with it, or an enqueue has locked it.
        if limit.admits(job):
            if started := claims.claim(job_id, worker, claim, admitted=True):
                limit.count(started)
            return started
        if limit.block(job) >= limits.MAX_BLOCKED and saturated is not None:
            saturated.append(job.limit_key)
        limit.promote()
        return None
