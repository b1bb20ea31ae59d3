"""What a running job can learn about itself, and tell others."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connection, transaction

from jobs.errors import Halt, JobError
from jobs.execution.worker_state import flags
from jobs.storage import stored_values
from seawall import Cancelled, cancellation
from seawall.limits.rates import Rate
from seawall.sql.transactions import read_committed

if TYPE_CHECKING:
    from jobs.execution.progress import Progress
    from jobs.execution.subprocesses import Subprocesses
    from jobs.models import Job


class CurrentJob:
    """Its methods import late, because this module is imported before models can be."""

    def __init__(self, job: "Job", *, atomic: bool) -> None:
        self.row = job
        self.is_atomic = atomic
        # For its steps. A test's own transaction may be around the job.
        self.transaction_depth = len(connection.atomic_blocks)
        self.replay: Any = None  # A `steps.replay.Replay`, from its first step.
        self.halt: Halt | None = None
        self.subprocesses: Subprocesses | None = None
        self._progress: Progress | None = None
        self._unconfirmed = False

    @property
    def id(self) -> UUID:
        """The same in every attempt, so it can serve as another service's idempotency key."""
        return self.row.id

    @property
    def attempt(self) -> int:
        """From 1."""
        return self.row.attempt

    @property
    def is_last_attempt(self) -> bool:
        """Whether failing now fails the job for good."""
        return self.row.failures >= self.row.retries

    @property
    def limits(self) -> tuple[int | None, Rate | None]:
        """The `concurrency` and the `rate` under which this attempt started."""
        return self.row.concurrency, self.row.rate

    @property
    def stopping(self) -> bool:
        """Whether the worker has begun to shut down. A long job can then save a checkpoint and snooze."""
        return flags.stopping

    @property
    def checkpoint(self) -> Any:
        """What this or an earlier attempt saved last, as JSON holds it, or None."""
        if self._unconfirmed:  # The transaction that saved it is still open, or was rolled back.
            self.row.refresh_from_db(DEFAULT_DB_ALIAS, ["stored_checkpoint"])
        return json.loads(self.row.stored_checkpoint)["value"] if self.row.stored_checkpoint else None

    def save_checkpoint(self, value: Any) -> None:
        """Store `value` for later attempts, in the caller's transaction if there is one."""
        from jobs.storage import claims

        if self.is_atomic:
            raise JobError("An atomic job saves no checkpoint: an attempt that stops leaves nothing behind.")
        try:
            text = stored_values.encode(value)
        except ValueError as error:
            raise JobError(f"The checkpoint cannot be saved: {error}.") from None
        # Shielded, because a job that is asked to stop is likely to save a checkpoint.
        with cancellation.shield(), read_committed():
            saved = claims.held(self.row).update(stored_checkpoint=text)
        if not saved:  # Another worker has the job now.
            raise Cancelled
        self.row.stored_checkpoint, self._unconfirmed = text, True
        transaction.on_commit(lambda: setattr(self, "_unconfirmed", False))

    def report_progress(self, done: float, total: float = 1, note: str = "") -> None:
        """Show operators that `done` of `total` is complete. It is cheap enough to call in a tight loop."""
        if self._progress is None:
            from jobs.execution.progress import Progress

            self._progress = Progress(self.row)
        self._progress.report(done, total, note)


_current: ContextVar[CurrentJob] = ContextVar("seawall_job")


def current_job() -> CurrentJob:
    """The job that is running, or whose failure hook is."""
    try:
        return _current.get()
    except LookupError:
        raise JobError(
            "No job is running here. A job's function that is called directly has no current job: "
            "enqueue it, and in a test run it with jobs.testing.drain()."
        ) from None


def job_in_snapshot() -> UUID | None:
    """The id of the current atomic job, if its isolation level keeps it from updating its own row."""
    current = _current.get(None)
    return current.id if current and current.is_atomic and current.row.in_snapshot else None


@contextmanager
def inside(job: "Job", *, atomic: bool) -> Iterator[CurrentJob]:
    token = _current.set(current := CurrentJob(job, atomic=atomic))
    try:
        yield current
    finally:
        _current.reset(token)
        if halt := current.halt:  # It stands, whatever the job has done since it was raised.
            current.halt = current.replay = None
            raise halt
