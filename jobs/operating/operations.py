"""What operators do, with its audit record. The admin, the REST API and the commands call these."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from jobs import control, overview
from jobs.definition.registry import find, known_names
from jobs.execution import hooks
from jobs.maintenance import pruning
from jobs.models import Job, State
from jobs.operating.selection import JobSelection
from jobs.states import PENDING
from seawall import cancellation
from seawall.interfaces import operators, parsing
from seawall.interfaces.formatting import plural
from seawall.interfaces.history.actions import MAX_WORK_DURATION, Action, Progress
from seawall.interfaces.history.selection import Selection
from seawall.sql.transactions import bounded_transaction


@dataclass(frozen=True)
class JobAction(Action[Job]):
    noun = "job"

    def candidates(self, selection: Selection[Job], after: UUID | None) -> Iterator[Job]:
        jobs = super().candidates(selection, after)
        return jobs if selection.ids else (job for job in jobs if not _is_stopping(job))


class _Retry(JobAction):
    def change(self, row: Job, actor: str, *, recorded: bool, stamp: str | None = None) -> bool:
        def change_and_record() -> bool:
            if (changed := control.retry_if(row.id, _has(stamp))) and recorded:
                self.record(actor, str(row))
            return changed

        return hooks.transact(change_and_record)


class _Cancel(JobAction):
    def change(self, row: Job, actor: str, *, recorded: bool, stamp: str | None = None) -> bool:
        def record() -> None:
            if recorded:
                self.record(actor, str(row))

        # `cancel_and` opens the transaction, because on SQLite the job must first release the write lock.
        return control.cancel_and(row.id, record, _has(stamp))

    def is_stopping(self, row: Job) -> bool:
        return Job.objects.filter(id=row.id).exclude(state=State.CANCELLED).exists()


RETRY: JobAction = _Retry("retry", "retried", control.RETRYABLE, [State.FAILED])
CANCEL: JobAction = _Cancel("cancel", "cancelled", control.CANCELLABLE, [*PENDING, State.RUNNING])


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
        earlier = _owner_of_key(name, options.get("key"))
        job = control.enqueue(name, arguments, **options)
        if job.id != earlier:
            operators.record(actor, "jobs.enqueue", str(job))
        return Job.objects.get(id=job.id), job.id != earlier


def _owner_of_key(name: str, key: str | None) -> UUID | None:
    if not (key and key.isprintable() and (definition := find(name))):
        return None
    keyed = Job.objects.exclude(key="").filter(name__in=definition.names, key=key)
    return next(iter(keyed.values_list("id", flat=True)), None)


def set_paused(queue: str, paused: bool, actor: str) -> tuple[overview.QueueStatus, bool]:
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
