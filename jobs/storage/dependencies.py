"""Makes jobs wait for other jobs. `maintenance.releasing` queues them when those have ended."""

from collections.abc import Collection, Sequence
from uuid import UUID

from django.db.models import QuerySet

from jobs.definition.options import MAX_IN_BULK, Options
from jobs.errors import JobError
from jobs.execution import context
from jobs.models import Dependency, Job, State

BATCH = 1000


def add(jobs: Sequence[Job], options: Options) -> None:
    """Call it in the transaction that stores `jobs`."""
    parents = sorted(options.after | options.after_ended)
    if len(parents) * len(jobs) > MAX_IN_BULK:
        raise JobError(
            f"{len(jobs)} jobs that each wait for {len(parents)} make more than {MAX_IN_BULK} links. "
            "Put one job between the two groups."
        )
    own = context.job_in_snapshot()  # Its `awaited` flag is set when its success is recorded.
    for start in range(0, len(parents), BATCH):
        wanted = {parent for parent in parents[start : start + BATCH] if parent != own}
        # The flag is on the parent's row, so it is seen whether the parent ends before or after this commit.
        rows = Job.objects.filter(id__in=wanted)
        found = set(rows.select_for_update(no_key=True).order_by("id").values_list("id", flat=True))
        if missing := wanted - found:
            raise JobError(f"There is no job {min(missing)} to wait for. It may have been pruned.")
        rows.update(awaited=True)
    if parents:
        Dependency.objects.bulk_create(
            (
                Dependency(job=job, parent_id=parent, needs_success=parent in options.after)
                for job in jobs
                for parent in parents
            ),
            batch_size=BATCH,
        )


def cancelled_parents(job: Job) -> QuerySet[Job]:
    """The cancelled jobs whose success it needs."""
    return Job.objects.filter(dependents__job=job, dependents__needs_success=True, state=State.CANCELLED)


def cancelled_with(jobs: Sequence[Job], most: int, known: Collection[UUID] = ()) -> list[Job]:
    """Up to `most` other jobs that cancelling `jobs` would cancel, nearest first.

    It does not look at, or past, those that are `known`.
    """
    found: list[Job] = []
    seen = {*known, *(job.id for job in jobs)}
    jobs = [job for job in jobs if job.id not in known]
    while jobs and len(found) < most:
        links = Dependency.objects.filter(parent__in=jobs, needs_success=True, job__state=State.WAITING)
        ids = links.exclude(job__in=seen).values_list("job", flat=True).distinct()[: most - len(found)]
        jobs = list(Job.objects.filter(id__in=list(ids)).only("name").order_by("id"))
        seen.update(job.id for job in jobs)
        found += jobs
    return found
