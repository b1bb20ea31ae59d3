"""Takes jobs back from processes that died, froze or were killed."""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from functools import partial
from uuid import UUID

from django.db import connection
from django.db.models import QuerySet
from django.db.models.functions import Now

from jobs import claims, hooks, outcomes, policy
from jobs.definitions import find
from jobs.errors import Interrupted
from jobs.models import Job, State
from jobs.upkeep.duty import each
from seawall.sql import clock
from seawall.sql.leases import BATCH, ExpiredLeases


def sweep(leases: ExpiredLeases, alive_here: Collection[str] = ()) -> int:
    """Rescue the jobs whose lease is lost. `alive_here` are the ids of the tasks that this worker runs."""
    running = Job.objects.filter(state=State.RUNNING).exclude(task_id__in=alive_here)
    if connection.vendor == "postgresql":
        _unpin_overdue(running.filter(lease_until__lt=Now()).order_by("lease_until"))
    # A transaction for each, so that one job's failure hook cannot hold up the rescue of the others.
    rescues = [partial(hooks.transact, partial(_rescue, *lease)) for lease in leases.sweep(running).items()]
    return sum(each(*rescues))


def _rescue(job_id: UUID, lease_until: datetime | None) -> bool:
    job = Job.objects.filter(id=job_id).select_for_update(skip_locked=True).first()
    if job is None or job.lease_until != lease_until:
        return False
    error = Interrupted("Its worker stopped renewing the lease.")
    return bool(outcomes.record(job, policy.after_crash(crashes=job.crashes), error))


def _unpin_overdue(expired: QuerySet[Job]) -> None:
    """A frozen worker keeps its atomic job's row locked, and cannot enforce the hard limit itself."""
    now = clock.now()
    for job in expired.only("name", "claim", "started_at")[:BATCH]:
        definition = find(job.name)
        if not (definition and definition.atomic and job.started_at):
            continue
        if now - job.started_at > timedelta(seconds=definition.hard_limit):
            claims.unpin(job)


def process_died(worker: str, task_id: str, how: str) -> None:
    _end(worker, task_id, lambda job: policy.after_crash(crashes=job.crashes), Interrupted(how))


def killed_at_hard_limit(worker: str, task_id: str) -> None:
    error = Interrupted("The job ignored its timeout, so its process was killed.")
    _end(worker, task_id, lambda job: outcomes.judge(job, error), error)


def stopped(worker: str, task_id: str, verdict: policy.Verdict) -> None:
    """The job's process was killed on purpose. Taken for a crash, the job would pay for it."""
    _end(worker, task_id, lambda _: verdict)


def _end(
    worker: str, task_id: str, judge: Callable[[Job], policy.Verdict], error: Exception | None = None
) -> None:
    hooks.transact(
        lambda: [outcomes.record(job, judge(job), error) for job in claims.running_as(worker, [task_id])]
    )
