"""What operators do, with its audit record. The admin, the REST API and the commands call these."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from jobs import control, overview
from jobs.definition.registry import known_names
from jobs.execution import cancel_files, hooks
from jobs.maintenance import pruning
from jobs.models import Job, State
from jobs.operating.selection import JobSelection
from jobs.states import BY_OPERATOR, PENDING
from jobs.storage import debouncing, dependencies
from seawall import cancellation, operators
from seawall.formatting import plural
from seawall.interfaces import parsing
from seawall.interfaces.backlogs import Backlog
from seawall.interfaces.history.actions import MAX_AT_ONCE, MAX_WORK_DURATION, START, Action, Progress, Step
from seawall.interfaces.history.selection import Selection
from seawall.sql.transactions import bounded_transaction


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
HOOK_HAS_RUN = (
    "Its failure hook has run, and a retry does not undo that. "
    "Confirm it in the admin, with `--despite-hooks`, or with `despite_hooks` in the API."
)


@dataclass(frozen=True)
class _Retry(JobAction):
    despite_hooks: bool = False

    def change(self, row: Job, actor: str, *, recorded: bool, stamp: str | None = None) -> bool:
        def is_allowed(job: Job) -> bool:
            return stamp in (None, JobSelection.stamp(job)) and not self._needs_consent(job)

        def change_and_record() -> bool:
            if (changed := control.retry_if(row.id, is_allowed)) and recorded:
                self.record(actor, str(row))
            return changed

        return hooks.transact(change_and_record)

    def targets(self, selection: Selection[Job], after: UUID | None = None) -> Iterator[Job]:
        return (job for job in super().targets(selection, after) if not self._needs_consent(job))

    def refusal(self, row: Job) -> str:
        if dependencies.cancelled_parents(row).exists():
            return NEEDS_A_CANCELLED_JOB
        if debouncing.is_outdated(row):
            return OUTDATED
        return HOOK_HAS_RUN if self._needs_consent(row) else ""

    def _needs_consent(self, job: Job) -> bool:
        return not self.despite_hooks and hooks.have_run(job)


class _Cancel(JobAction):
    def change(self, row: Job, actor: str, *, recorded: bool, stamp: str | None = None) -> bool:
        return self._begin(row, actor, recorded, stamp)()

    def change_all(self, rows: Sequence[Job], selection: Selection[Job], actor: str) -> list[Job]:
        """All are asked to stop before any is waited for, since any of them may have SQLite's lock."""
        begun = [self._begin(row, actor, bool(selection.ids), selection.shown.get(row.id)) for row in rows]
        return [row for row, finish in zip(rows, begun, strict=True) if finish()]

    def steps(self, selection: Selection[Job], after: UUID | None) -> Iterator[Step[Job]]:
        first = [] if after else self.blocking(selection)
        if first:
            yield START, first
        yield from (step for step in super().steps(selection, after) if step[1][0] not in first)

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

    def _begin(self, row: Job, actor: str, recorded: bool, stamp: str | None) -> Callable[[], bool]:
        def record() -> None:
            if recorded:
                self.record(actor, str(row))

        return control.begin_cancel(row.id, record, _has(stamp), BY_OPERATOR + actor)


RETRY = _Retry("retry", "retried", control.RETRYABLE, [State.FAILED])
RETRY_DESPITE_HOOKS = replace(RETRY, despite_hooks=True)
CANCEL = _Cancel("cancel", "cancelled", control.CANCELLABLE, [*PENDING, State.RUNNING])


def _has(stamp: str | None) -> control.Condition | None:
    return None if stamp is None else lambda job: JobSelection.stamp(job) == stamp


def _is_stopping(job: Job) -> bool:
    return job.state == State.RUNNING and job.cancel_requested


def enqueue(name: str, arguments: Mapping[str, Any], actor: str, **options: Any) -> tuple[Job, bool]:
    """The job, and whether it is new: its key may belong to an earlier one."""
    name = parsing.spelled_as(name, known_names())
    if options.get("queue"):
        options["queue"] = parsing.spelled_as(options["queue"], overview.declared_queues())
    with bounded_transaction():
        job = control.enqueue(name, arguments, **options)
        if job.is_new or job.debounce_key:
            operators.record(actor, "jobs.enqueue", str(job))
        return Job.objects.get(id=job.id), job.is_new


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
