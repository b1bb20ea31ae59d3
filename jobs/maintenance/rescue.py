"""Takes jobs back from processes that died, froze or were killed."""

from collections.abc import Collection
from datetime import datetime, timedelta
from enum import Enum
from functools import partial
from uuid import UUID

from django.db import connection
from django.db.models import QuerySet
from django.db.models.functions import Now

from jobs.definition.registry import find
from jobs.errors import Interrupted
from jobs.execution import hooks, outcomes, policy
from jobs.maintenance.periodic import run_all
from jobs.models import Job, State
from jobs.sql.leases import BATCH, ExpiredLeases
from jobs.steps import records
from jobs.storage import claims
from seawall.sql import clock

CRASHED = "Its process died."
OVERDUE = "The job ignored its timeout, so its process was killed."


class ExitReason(Enum):
    """Why a pool process died. If it was killed on purpose, the value is what its job ignored."""

    CRASH = "nothing"
    HARD_LIMIT = "its timeout"
    CANCELLATION = "being cancelled"
    SHUTDOWN = "the shutdown"


def sweep(leases: ExpiredLeases, alive_here: Collection[UUID] = ()) -> int:
    """Rescue the jobs whose lease is lost. `alive_here` are the claims of this worker's processes."""
    running = Job.objects.filter(state=State.RUNNING).exclude(claim__in=alive_here)
    if connection.vendor == "postgresql":
        _end_overdue_transactions(running.filter(lease_until__lt=Now()).order_by("lease_until"))
    # A transaction for each, so that one job's failure hook cannot hold up the rescue of the others.
    rescues = [partial(hooks.transact, partial(_rescue, *lease)) for lease in leases.sweep(running).items()]
    return sum(run_all(*rescues))


def _rescue(job_id: UUID, lease_until: datetime | None) -> bool:
    job = Job.objects.filter(id=job_id).select_for_update(skip_locked=True).first()
    if job is None or job.lease_until != lease_until:
        return False
    error = Interrupted("Its worker stopped renewing the lease.")
    return bool(outcomes.record_crash(job, error))


def _end_overdue_transactions(expired: QuerySet[Job]) -> None:
    """A frozen worker keeps its lock in an atomic job or step, and cannot enforce the hard limit itself."""
    now = clock.now()
    for job in expired.only("name", "claim", "started_at")[:BATCH]:
        definition = find(job.name)
        if not (definition and job.started_at):
            continue
        if now - job.started_at > timedelta(seconds=definition.hard_limit):
            claims.end_transaction(job)


def record_exit(claim: UUID, started: UUID | None, reason: ExitReason) -> list[Job]:
    """Record the outcome of the jobs that a dead process had claimed. Returns only the one it `started`."""

    def record(job: Job) -> policy.Decision | None:
        if job.id != started or reason is ExitReason.SHUTDOWN:
            return outcomes.record(job, policy.PUT_BACK)
        if reason is ExitReason.CANCELLATION:
            return outcomes.record(job, policy.CANCELLATION)
        if reason is ExitReason.CRASH:
            return outcomes.record_crash(job, Interrupted(CRASHED))
        return outcomes.record(job, outcomes.decide(job, Interrupted(OVERDUE)), Interrupted(OVERDUE))

    def record_all() -> list[Job]:
        held = Job.objects.filter(state=State.RUNNING, claim=claim)
        records.wait_for_commits(held)
        return [job for job in held if record(job) not in (None, policy.SUCCESS) and job.id == started]

    return hooks.transact(record_all)
