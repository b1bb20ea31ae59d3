"""What operators are told of a job's steps. The admin, the REST API and the commands read it from here."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Case, F, OuterRef, QuerySet, Subquery, TextField, Value, When
from django.db.models.functions import Length, Substr

from jobs.models import Job, State, Step
from seawall.formatting import shorten
from seawall.sql import clock

MAX_SHOWN = 50
MAX_RESULT_SHOWN = 2000  # Characters, as they are stored.
STATES = ("running", "sleeping", "waiting", "succeeded", "failed", "timed_out", "unfinished")

_BATCH = 500
_BULKY = ("stored_result", "stored_undo")
# An undo job is stored with its argument, which may be large. Its name comes first.
_UNDO_NAME = re.compile(r'"fields": \{"name": ("(?:[^"\\]|\\.)*")')


@dataclass(frozen=True)
class Undo:
    name: str
    id: UUID | None  # Once it is enqueued.
    state: str | None  # None before that, and once it is pruned.


@dataclass(frozen=True)
class StepReport:
    position: int
    kind: str
    name: str
    state: str
    started_at: datetime
    finished_at: datetime | None
    wake_at: datetime | None
    result: Any
    result_omitted: bool
    error: str
    undo: Undo | None

    @property
    def duration(self) -> float | None:
        return max(0, (self.finished_at - self.started_at).total_seconds()) if self.finished_at else None


def count(job: Job) -> int:
    last = job.steps.values_list("position", flat=True).last()
    return 0 if last is None else last + 1


def latest(job: Job) -> list[StepReport]:
    """The last `MAX_SHOWN` steps, without their large results."""
    total = count(job)
    return between(job, total - MAX_SHOWN, total, largest=MAX_RESULT_SHOWN) if total else []


def between(job: Job, start: int, stop: int, *, largest: int | None = None) -> list[StepReport]:
    """The steps from one position up to another. A result longer than `largest` is not read."""
    result: Any = F("stored_result")
    if largest is not None:
        result = Case(When(size__lte=largest, then=result), default=Value(None), output_field=TextField())
    steps = job.steps.filter(position__gte=start, position__lt=stop).alias(size=Length("stored_result"))
    found = steps.defer(*_BULKY).annotate(
        result_text=result,
        undo_start=Substr("stored_undo", 1, 500),
        undo_state=Subquery(Job.objects.filter(id=OuterRef("undo_job_id")).values("state")),
    )
    total = count(job)
    return [_report(job, step, is_last=step.position == total - 1) for step in found]


def suspensions(jobs: Iterable[Job]) -> dict[UUID, Step]:
    """For each of the jobs that sleeps or waits for an event now, the step in which it does."""
    ids = [job.id for job in jobs if job.state == State.SCHEDULED]
    last = Subquery(Step.objects.filter(job=OuterRef("id")).order_by("-position").values("id")[:1])
    found: dict[UUID, Step] = {}
    for start in range(0, len(ids), _BATCH):
        lasts = Job.objects.filter(id__in=ids[start : start + _BATCH]).annotate(last=last).values("last")
        steps = Step.objects.filter(id__in=lasts, finished_at=None, wake_at__gt=clock.now())
        found |= {step.job_id: step for step in steps}
    return found


def suspension(job: Job) -> Step | None:
    return suspensions([job]).get(job.id)


def activity(step: Step) -> str:
    return f"waits for {step.name}" if step.kind == Step.Kind.WAIT else f"sleeps in {step.name}"


def note(job: Job, suspension: Step | None) -> str:
    """What a list adds to a job's state."""
    if suspension:
        return shorten(activity(suspension), 60)
    return "stopped for an operator" if job.needs_operator else ""


def undone_by(undo: Job) -> Step | None:
    """The step that this job undoes, with the name and state of its job."""
    steps = Step.objects.filter(undo_job_id=undo.id).select_related("job").order_by()
    return next(iter(steps.only("name", "position", "job__name", "job__state")), None)


def undo_jobs(job_id: UUID) -> QuerySet[Job]:
    return Job.objects.filter(id__in=Step.objects.filter(job=job_id).values("undo_job_id"))


def to_undo(jobs: Sequence[Job]) -> QuerySet[Step]:
    """The steps that cancelling these jobs would undo."""
    unfinished = [job for job in jobs if not job.has_ended or job.needs_operator]
    return Step.objects.filter(job__in=unfinished, undo_job_id=None).exclude(stored_undo="").order_by()


def _report(job: Job, step: Any, is_last: bool) -> StepReport:
    step.stored_result = step.result_text or ""
    undo = None
    if step.undo_start:
        name = json.loads(match[1]) if (match := _UNDO_NAME.search(step.undo_start)) else step.undo_name
        undo = Undo(name, step.undo_job_id, step.undo_state)
    return StepReport(
        position=step.position,
        kind=step.kind,
        name=step.name,
        state=_state(job, step, is_last),
        started_at=step.started_at,
        finished_at=step.finished_at,
        wake_at=step.wake_at,
        result=step.result,
        result_omitted=step.result_text is None,
        error=step.error,
        undo=undo,
    )


def _state(job: Job, step: Step, is_last: bool) -> str:
    if step.finished_at:
        return "timed_out" if step.timed_out else "succeeded"
    if step.stored_error:
        return "failed"
    if job.has_ended or not is_last:
        return "unfinished"
    if step.kind == Step.Kind.RUN:
        return "running" if job.state == State.RUNNING else "unfinished"
    return "waiting" if step.kind == Step.Kind.WAIT else "sleeping"
