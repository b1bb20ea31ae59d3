"""What operators do, with its audit record. The admin, the REST API and the commands call these."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import Count, QuerySet

from jobs import control, overview
from jobs.definition.registry import known_names
from jobs.execution import cancel_files, hooks
from jobs.maintenance import pruning
from jobs.models import Job, State
from jobs.models.job import IN_A_LINE
from jobs.operating import step_reports
from jobs.operating.selection import BULKY, JobSelection
from jobs.states import BY_OPERATOR, PENDING
from jobs.steps import undoing
from jobs.storage import debouncing, dependencies
from seawall import cancellation, operators
from seawall.config.values import seconds
from seawall.formatting import plural
from seawall.ids import new_id
from seawall.interfaces import parsing
from seawall.interfaces.backlogs import Backlog
from seawall.interfaces.history.actions import MAX_AT_ONCE, MAX_WORK_DURATION, START, Action, Progress, Step
from seawall.interfaces.history.selection import Selection
from seawall.sql.transactions import bounded_transaction

_READ_AT_ONCE = 200


@dataclass(frozen=True)
class JobAction(Action[Job]):
    noun = "job"

    def candidates(self, selection: Selection[Job], after: UUID | None) -> Iterator[Job]:
        jobs = super().candidates(selection, after)
        return jobs if selection.ids else (job for job in jobs if not _is_stopping(job))


NEEDS_A_CANCELLED_JOB = (
    "It needs a job that is cancelled, and would be cancelled again. Retry that job first."
)
OUTDATED = "A newer job with its debounce key waits or runs, and does its work."
UNDONE = "Its steps have been undone, or are being undone, and a retry would skip them. Enqueue a new job."
SUSPENDED = "It sleeps or waits for an event, and a retry would not end that."
HOOK_HAS_RUN = (
    "Its failure hook has run, and a retry does not undo that. "
    "Confirm it in the admin, with `--despite-hooks`, or with `despite_hooks` in the API."
)


@dataclass(frozen=True)
class _Retry(JobAction):
    despite_hooks: bool = False

    def change(self, row: Job, actor: str, *, recorded: bool, stamp: str | None = None) -> bool:
        def is_allowed(job: Job) -> bool:
            return stamp in (None, JobSelection.stamp(job)) and self._may_take(job)

        def change_and_record() -> bool:
            if (changed := control.retry_if(row.id, is_allowed)) and recorded:
                self.record(actor, str(row))
            return changed

        return hooks.transact(change_and_record)

    def targets(self, selection: Selection[Job], after: UUID | None = None) -> Iterator[Job]:
        return (job for job in super().targets(selection, after) if self._may_take(job))

    def refusal(self, row: Job) -> str:
        if why := why_steps_forbid_retry(row):
            return why
        if dependencies.cancelled_parents(row).exists():
            return NEEDS_A_CANCELLED_JOB
        if debouncing.is_outdated(row):
            return OUTDATED
        return HOOK_HAS_RUN if self._needs_consent(row) else ""

    def _may_take(self, job: Job) -> bool:
        return not (self._needs_consent(job) or why_steps_forbid_retry(job))

    def _needs_consent(self, job: Job) -> bool:
        return not self.despite_hooks and hooks.have_run(job)


class _Cancel(JobAction):
    """Cancels a line from its back, since cancelling its first job lets the next one start."""

    takes_oldest_first = False

    def change(self, row: Job, actor: str, *, recorded: bool, stamp: str | None = None) -> bool:
        return self._begin(row, actor, recorded, stamp)()

    def change_all(self, rows: Sequence[Job], selection: Selection[Job], actor: str) -> list[Job]:
        """All running jobs are asked to stop before any is waited for, since any may have SQLite's lock.

        The jobs behind such a one cannot be cancelled before it, so they are cancelled in its transaction.
        """
        changed: dict[Job, bool] = {}

        def begin(row: Job, then: Callable[[], None] = lambda: None) -> Callable[[], bool]:
            return self._begin(row, actor, bool(selection.ids), selection.shown.get(row.id), then)

        def cancel_behind(first: Job) -> None:
            changed.update({row: begin(row)() for row in rows if row.line == first.line and row not in begun})

        begun = {row: begin(row, partial(cancel_behind, row)) for row in rows if row.state == State.RUNNING}
        for row, finish in begun.items():
            changed[row] = finish()
        return [row for row in rows if (changed[row] if row in changed else begin(row)())]

    def steps(self, selection: Selection[Job], after: UUID | None) -> Iterator[Step[Job]]:
        selected = selection.rows.filter(state__in=self.states_in(selection), id__gt=after or START)
        if not selection.ids:  # Jobs that keep arriving must not keep this going.
            selected = selected.filter(id__lt=new_id()).exclude(state=State.RUNNING, cancel_requested=True)
        first = [] if after else self.blocking(selection)
        for line in {job.line for job in first} - {""}:
            behind = _from_the_back(selected.exclude(state=State.RUNNING), line)
            first += islice(behind, max(0, MAX_AT_ONCE - len(first)))
        if first:
            yield START, first
        taken, lines_taken = set(first), set()
        for resume_after, [oldest] in super().steps(selection, after):
            if oldest.line not in lines_taken:
                jobs = _from_the_back(selected, oldest.line) if oldest.line else [oldest]
                yield from ((resume_after, [job]) for job in jobs if job not in taken)
            if oldest.line:
                lines_taken.add(oldest.line)

    def blocking(self, selection: Selection[Job]) -> list[Job]:
        """The selected jobs that may hold SQLite's lock. Nothing can be written until they have stopped."""
        if State.RUNNING not in self.states_in(selection):
            return []
        running = selection.oldest_first([State.RUNNING])
        return [job for job in running if cancel_files.applies_to(job) and not job.cancel_requested]

    def follow_ups(self, rows: Sequence[Job], known: Collection[UUID]) -> set[UUID]:
        return {job.id for job in dependencies.cancelled_with(rows, MAX_AT_ONCE - len(known), known)}

    def is_stopping(self, row: Job) -> bool:
        return Job.objects.filter(id=row.id).exclude(state=State.CANCELLED).exists()

    def _begin(
        self, row: Job, actor: str, recorded: bool, stamp: str | None, then: Callable[[], None] = lambda: None
    ) -> Callable[[], bool]:
        def record() -> None:
            if recorded:
                self.record(actor, str(row))
            then()

        return control.begin_cancel(row.id, record, _has(stamp), BY_OPERATOR + actor)


RETRY = _Retry("retry", "retried", control.RETRYABLE, [State.FAILED])
RETRY_DESPITE_HOOKS = replace(RETRY, despite_hooks=True)
CANCEL = _Cancel("cancel", "cancelled", control.CANCELLABLE, [*PENDING, State.RUNNING])


def why_steps_forbid_retry(job: Job) -> str:
    if job.has_ended:
        return UNDONE if undoing.has_begun(job) else ""
    return SUSPENDED if step_reports.suspension(job) else ""


def undo_warning(jobs: Sequence[Job]) -> str:
    """What to tell an operator who is about to cancel these jobs."""
    counts = step_reports.to_undo(jobs).aggregate(steps=Count("id"), jobs=Count("job", distinct=True))
    if not counts["steps"]:
        return ""
    which = "this job" if len(jobs) == 1 else f"{counts['jobs']:,} of these jobs"
    steps = plural(counts["steps"], "finished step")
    return f"Cancelling undoes {steps} of {which}. A job that has been undone cannot be retried."


def _from_the_back(jobs: QuerySet[Job], line: str) -> Iterator[Job]:
    """Those of `jobs` that are in this line. The ones without a place come first, as they would join last."""
    jobs = jobs.filter(IN_A_LINE, line=line).defer(*BULKY)
    seen: set[UUID] = set()
    for column, part in (("id", jobs.filter(place=None)), ("place", jobs.filter(place__isnull=False))):
        rest = part = part.order_by(f"-{column}")
        while batch := list(rest[:_READ_AT_ONCE]):
            yield from (job for job in batch if job.id not in seen)  # One may have got a place meanwhile.
            seen.update(job.id for job in batch if job.place is None)
            if len(batch) < _READ_AT_ONCE:
                break
            rest = part.filter(**{f"{column}__lt": getattr(batch[-1], column)})


def _has(stamp: str | None) -> control.Condition | None:
    return None if stamp is None else lambda job: JobSelection.stamp(job) == stamp


def _is_stopping(job: Job) -> bool:
    return job.state == State.RUNNING and job.cancel_requested


def enqueue(name: str, arguments: Mapping[str, Any], actor: str, **options: Any) -> tuple[Job, bool]:
    """The job, and whether it is new: an earlier one may have its idempotency key or debounce key."""
    name = parsing.spelled_as(name, known_names())
    if options.get("queue"):
        options["queue"] = parsing.spelled_as(options["queue"], overview.declared_queues())
    with bounded_transaction():
        job = control.enqueue(name, arguments, **options)
        if job.is_new or job.debounce_key:
            operators.record(actor, "jobs.enqueue", str(job))
        return Job.objects.get(id=job.id), job.is_new


def why_not_new(job: Job) -> str:
    """What to tell an operator whose enqueue found this job."""
    if job.debounce_key:
        return "Merged into the job that waits with this debounce key, which now has these arguments."
    return f"Nothing was added: a job has this key already, and its state is {job.state}."


def expiry(value: object) -> float | datetime:
    """Read `expires`, which is a duration or a time."""
    with suppress(ValueError):
        return seconds(value)
    with suppress(ValueError):
        return parsing.moment(value if isinstance(value, str) else "")
    raise ValueError("write a duration such as 1h, or a time such as 2030-01-31T09:30Z")


def set_paused(queue: str, paused: bool, actor: str) -> tuple[Backlog, bool]:
    """The queue as it now stands, and whether this changed it."""
    queue = parsing.spelled_as(queue, [status.name for status in overview.queues(most=1)])
    with bounded_transaction():
        changed = control.pause(queue) if paused else control.resume(queue)
        if changed:
            operators.record(actor, "jobs.pause" if paused else "jobs.resume", queue)
    return next(status for status in overview.queues(including=queue) if status.name == queue), changed


@dataclass
class Pruned:
    deleted: int = 0
    more: bool = False  # Whether it stopped early.


class _OutOfTime(Exception):
    pass


def prune(
    keep: float | None, actor: str, *, bounded: bool = True, progress: Progress = lambda deleted: None
) -> Pruned:
    """Delete the jobs that succeeded or were cancelled over `keep` seconds ago."""
    pruned, stop_at = Pruned(), time.monotonic() + MAX_WORK_DURATION

    def after_batch(deleted: int) -> None:
        pruned.deleted = deleted
        progress(deleted)
        if bounded and time.monotonic() > stop_at:
            pruned.more = True
            raise _OutOfTime

    try:
        with suppress(_OutOfTime):
            pruned.deleted = pruning.prune(keep, after_batch)
    finally:
        if pruned.deleted:
            with cancellation.shield():
                operators.record(actor, "jobs.prune", plural(pruned.deleted, "job"))
    return pruned
