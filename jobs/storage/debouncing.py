"""Debouncing: an enqueue takes over the job that waits in its key's line, if that has never started.

The caller's transaction keeps that row locked, so no worker starts it before the commit. A job that has
started is left as it is, because its id may be another service's idempotency key for its old arguments.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Case, Exists, F, OuterRef, Q, Value, When
from django.db.models.functions import Least, Now
from django.db.models.lookups import GreaterThan

from jobs import events
from jobs.definition.options import Options
from jobs.models import Dependency, Job, State, Step
from jobs.models.job import IN_A_LINE
from jobs.sql import batches
from jobs.states import BY_SUCCESSOR, PENDING
from jobs.storage import lines

_REPLACED = (
    *("arguments", "trace", "queue", "priority", "retries", "retry_delay", "fair_key"),
    *("limit_key", "concurrency", "rate_count", "rate_period"),
)
# A job with steps must finish or be undone, so no successor can stand in for it.
_HAS_FAILED = (Q(failures__gt=0) | Q(crashes__gt=0)) & ~Exists(Step.objects.filter(job=OuterRef("id")))


def take_over(jobs: Sequence[Job], options: Options) -> dict[str, Job]:
    """Merge new jobs, each of another line, into those that wait. Returns these by line.

    Call it once the new jobs have their places, because that locks their lines.
    """
    taken: dict[str, Job] = {}
    for start in range(0, len(jobs), lines.BATCH):
        new = {job.line: job for job in jobs[start : start + lines.BATCH]}
        waiting = lines.unfinished(*new).filter(state__in=PENDING, started_at=None, place__isnull=False)
        ids = dict(waiting.select_for_update(no_key=True).order_by("id").values_list("line", "id"))
        if ids:
            for line, job_id in ids.items():
                new[line].id = job_id
            batches.update([new[line] for line in ids], _REPLACED)
            merged = Job.objects.filter(id__in=ids.values())
            merged.update(promoted=False, **_restarted(options))
            taken |= {job.line: job for job in merged}
    return taken


def supersede(*names: str) -> None:
    """Cancel the jobs of these lines that wait for a retry, if a successor will do their work anyway."""
    for start in range(0, len(names), lines.BATCH):
        retrying = lines.unfinished(*names[start : start + lines.BATCH]).filter(
            _HAS_FAILED, state__in=PENDING
        )
        for job in retrying.filter(place__isnull=False).select_for_update(no_key=True, skip_locked=True):
            if successor := lines.in_order(job.line).filter(place__gt=job.place).only("id").first():
                _give_way(job, successor)


def is_outdated(job: Job) -> bool:
    """Whether this job has ended, and running it again would follow a newer one with older arguments."""
    return bool(job.debounce_key) and job.has_ended and lines.in_order(job.line).exists()


def _give_way(job: Job, successor: Job) -> None:
    """No failure hook is called, and the jobs that were to follow this one follow its successor."""
    if (links := Dependency.objects.filter(parent=job)).exists():
        row = Job.objects.filter(id=successor.id)
        if not row.select_for_update(no_key=True, skip_locked=True).exists():
            return  # An enqueue has locked it. The worker that comes to the successor tries again.
        row.update(awaited=True)
        links.update(parent=successor)
    Job.objects.filter(id=job.id).update(
        state=State.CANCELLED, cancelled_by=BY_SUCCESSOR, finished_at=Now(), promoted=False
    )
    transaction.on_commit(lambda: events.cancelled(job=job.name, id=job.id))
    lines.release(job)


def _restarted(options: Options) -> dict[str, Any]:
    due: Any = Now() + timedelta(seconds=options.debounce) if options.debounce else Least("run_at", Now())
    if options.max_debounce is not None:
        due = Least(due, F("created_at") + timedelta(seconds=options.max_debounce))
    ahead = Job.objects.filter(IN_A_LINE, line=OuterRef("line"), place__lt=OuterRef("place"))
    # One that is due goes straight to its queue, or frequent enqueues would keep it from ever getting there.
    state = Case(
        When(GreaterThan(due, Now()), then=Value(State.SCHEDULED)),
        When(Q(Exists(ahead), state=State.WAITING), then=Value(State.WAITING)),
        default=Value(State.QUEUED),
    )
    return {
        "run_at": due,
        "state": state,
        "expires_at": options.expiry(Now() + timedelta(seconds=options.debounce or 0)),
    }
