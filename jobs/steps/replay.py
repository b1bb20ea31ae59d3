"""One run of a job that has steps. It returns what earlier runs recorded, and then goes on from there.

A step is known by its kind, its name, and how often that name has come before.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from typing import Any, NoReturn
from uuid import uuid5

from django.db import Error, connection, transaction

from jobs import events
from jobs.definition.options import key_text
from jobs.definition.registry import JobDefinition, find
from jobs.errors import Fail, Halt, Interrupted, JobError, NeedsOperator, Suspension, WaitTimeout
from jobs.execution import function_calls
from jobs.execution.context import CurrentJob
from jobs.execution.open_transactions import TransactionGuard
from jobs.models import Step
from jobs.steps import emitting, records, undoing, values
from jobs.storage import claims
from seawall import Cancelled, cancellation
from seawall.config.values import DurationLike, seconds_left
from seawall.signatures import return_hint
from seawall.sql import clock, sessions
from seawall.sql.reconnecting import retry_on_disconnect

MAX_STEPS = 10_000
MAX_TOTAL_SIZE = 32 * 1024**2  # Of a job's results, because each of its runs reads them all.

Key = tuple[str, str, int]

_ticks = count()


@dataclass
class _Await:
    """When an async job asked for a step, and when it learned the outcome."""

    began: int = field(default_factory=_ticks.__next__)
    ended: float = math.inf


_awaiting: ContextVar[_Await | None] = ContextVar("seawall_step_await", default=None)


@contextmanager
def gatherable() -> Iterator[None]:
    """A step that is gathered with one that raises runs after it, but the job has not caught that error."""
    token = _awaiting.set(awaiting := _Await())
    try:
        yield
    finally:
        awaiting.ended = next(_ticks)
        _awaiting.reset(token)


class Replay:
    def __init__(self, current: CurrentJob) -> None:
        self._current, self._job = current, current.row
        self._unreached: dict[Key, Step] = {}
        self._seen: Counter[tuple[str, str]] = Counter()
        with self._bookkeeping():
            recorded = records.load(self._job)
        for step in recorded:
            self._unreached[self._next_key(step.kind, step.name)] = step
        self._seen.clear()
        self._count = len(self._unreached)
        self._size = sum(len(step.stored_result) for step in self._unreached.values())
        self._running: str | None = None
        self._raised: list[tuple[_Await, Step, BaseException]] = []  # An async job may not know of them yet.
        self.idempotency_key: str | None = None

    @classmethod
    def of(cls, current: CurrentJob) -> "Replay":
        if current.is_atomic:
            raise Fail(
                "An atomic job or a failure hook has no steps, because its rollback would erase their "
                "records. Write `atomic=True` on the steps instead."
            )
        if current.halt:  # The job has caught it with a bare `except`, or is in a `finally` block.
            raise current.halt
        replay: Replay = current.replay or cls(current)
        current.replay = replay
        if replay._running is not None:
            raise Fail(
                f"A step cannot begin inside the step {replay._running!r}, which a later run would skip."
            )
        if len(connection.atomic_blocks) > current.transaction_depth:
            raise Fail(
                "A step cannot begin inside a transaction, whose rollback would erase its record. "
                "Write `atomic=True` on the step instead."
            )
        return replay

    def run(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        atomic: bool,
        undo: JobDefinition | None,
    ) -> Any:
        if not callable(function):
            raise Fail(
                f"The step {name!r:.60} needs a function and its arguments, and not the result of a call."
            )
        undoing.check(undo)
        key, step = self._reach(Step.Kind.RUN, name)
        if step and step.finished_at:
            return self._result(name, function, step.stored_result)
        if step and values.was_caught(step.stored_error, self._count):
            raise values.decode_error(step.stored_error)  # The job must take the same way again.

        def call() -> Any:
            result = function_calls.call(function, *args, **kwargs)
            if (programs := self._current.subprocesses) and programs.interrupted:
                raise Cancelled  # `subprocess.run` returns as usual when its program is killed.
            return result

        with self._bookkeeping():
            step = self._begin(key, step)
        self._running, self.idempotency_key = name, str(uuid5(self._job.id, f"{name}#{key[2]}"))
        try:
            perform = self._in_transaction if atomic else self._at_least_once
            result = perform(step, call, function, undo)
        except Halt:
            raise
        except BaseException as error:
            stored = self._note_error(step, error)
            if stored is None or not isinstance(error, Exception):
                raise
            # It has committed, and then an `on_commit` hook raised or the connection broke.
            events.hook_failed(error, hook="on_commit", job=self._job.name, id=self._job.id)
            result = self._result(name, function, stored)
        finally:
            self._running = self.idempotency_key = None
        self._finished(step)
        return result

    def sleep(self, name: str, length: DurationLike) -> None:
        key, step = self._reach(Step.Kind.SLEEP, name)
        if not (step and step.finished_at):
            with self._bookkeeping():
                step = self._begin(key, step, _seconds("duration", length))
                self._suspend_until_due(step)
                records.finish(self._job, step)

    def wait_for(self, event: str, timeout: DurationLike) -> Any:
        key, step = self._reach(Step.Kind.WAIT, event)
        if not (step and step.finished_at):
            with self._bookkeeping():
                step = self._begin(key, step, _seconds("timeout", timeout))
                # The step and the event each commit before looking for the other, so one of them finds it.
                if not emitting.receive(step):
                    self._suspend_until_due(step)
                    emitting.time_out(step)
        if step.timed_out:
            raise WaitTimeout(f"The event {event!r} was not emitted in time.")
        return step.result

    @contextmanager
    def _bookkeeping(self) -> Iterator[None]:
        """A job that could catch a failure of the records would take it for a failure of its step."""
        try:
            yield
        except Error as error:
            outcome = Interrupted(f"Its steps could not be recorded: {values.complaint(error)}")
            outcome.__cause__ = error
            self.halt(outcome.with_traceback(error.__traceback__))

    def _note_error(self, step: Step, error: BaseException) -> str | None:
        """Returns the step's stored result if it has finished after all."""
        text = values.encode_error(error, self._count)
        with self._bookkeeping(), cancellation.shield():
            stored = retry_on_disconnect(lambda: records.note_error(self._job, step, text))
        if stored is None and (awaiting := _awaiting.get()):
            self._raised.append((awaiting, step, error))
        return stored

    def _note_unseen_errors(self) -> None:
        """The step that is about to begin is no answer to an error that came after the job asked for it."""
        asked_at = awaiting.began if (awaiting := _awaiting.get()) else math.inf
        self._raised = [each for each in self._raised if each[0].ended > asked_at]
        for _, step, error in self._raised:
            records.note_error(self._job, step, values.encode_error(error, self._count + 1))

    def _reach(self, kind: str, name: str) -> tuple[Key, Step | None]:
        try:
            key = self._next_key(kind, key_text("name", name))
        except JobError as error:
            raise Fail(f"A step's {error}") from None
        return key, self._unreached.pop(key, None)

    def _next_key(self, kind: str, name: str) -> Key:
        self._seen[kind, name] += 1
        return kind, name, self._seen[kind, name]

    def _begin(self, key: Key, step: Step | None, seconds: float | None = None) -> Step:
        kind, name, _ = key
        skipped = next(iter(self._unreached.values()), None)
        # A step is tried again before the later ones that were gathered with it are reached.
        if skipped and not (step and step.position < skipped.position):
            self._stop(
                f"It was about to begin the step {name!r}, but has not reached {skipped.name!r}, which an "
                "earlier run began. If the code has changed, restore that step and retry the job."
            )
        if step is None:
            if self._count >= MAX_STEPS or self._size > MAX_TOTAL_SIZE:
                self._stop(
                    f"A job may have {MAX_STEPS:,} steps, with {MAX_TOTAL_SIZE // 1024**2} MB of results. "
                    f"The step {name!r} would be more."
                )
            wake_at = None if seconds is None else clock.now() + timedelta(seconds=seconds)
            self._note_unseen_errors()
            step = records.begin(self._job, self._count, kind, name, wake_at)
            self._count += 1
        elif kind == Step.Kind.RUN:
            records.begin_again(self._job, step)
        return step

    def _at_least_once(
        self, step: Step, call: Callable[[], Any], function: Callable[..., Any], undo: JobDefinition | None
    ) -> Any:
        with TransactionGuard(savepoints=True):
            result = call()
        # It has had its effect, which a cancelled job must be able to undo.
        with self._bookkeeping(), cancellation.shield():
            result, *stored = self._storable(step, function, result, undo)
            retry_on_disconnect(lambda: self._finish(step, *stored))
        return result

    def _in_transaction(
        self, step: Step, call: Callable[[], Any], function: Callable[..., Any], undo: JobDefinition | None
    ) -> Any:
        job, definition = self._job, find(self._job.name)
        assert definition is not None
        try:
            with transaction.atomic():
                if not claims.lock(job, definition.hard_limit):
                    raise Cancelled
                if job.in_snapshot:
                    transaction.on_commit(lambda: records.renew_allowances(job))
                with sessions.restoring_access(), TransactionGuard():
                    result = call()
                result, *stored = self._storable(step, function, result, undo)
                self._finish(step, *stored)
        finally:
            job.in_snapshot = False
        return result

    def _finish(self, step: Step, result: str, undo: str) -> None:
        records.finish(self._job, step, result, undo)
        if not self._job.in_snapshot:  # Such a transaction cannot update a row that heartbeats write.
            records.renew_allowances(self._job)

    def _finished(self, step: Step) -> None:
        self._job.failures = self._job.crashes = 0

    def _storable(
        self, step: Step, function: Callable[..., Any], result: Any, undo: JobDefinition | None
    ) -> tuple[Any, str, str]:
        """The result as later runs will get it, its text, and the text of its undo job."""
        try:
            text = values.encode(hint := return_hint(function), result)
            result = values.decode(hint, text)
            self._size += len(text)
            return result, text, undoing.prepared(undo, result) if undo else ""
        except Exception as error:  # A retry would only repeat the step's effect.
            self._stop(
                f"The step {step.name!r} has run, and a retry would run it again, because its result cannot "
                f"be stored: {values.complaint(error)}"
            )

    def _result(self, name: str, function: Callable[..., Any], text: str) -> Any:
        try:
            return values.decode(return_hint(function), text)
        except Exception as error:
            self._stop(f"The recorded result of the step {name!r} cannot be read: {values.complaint(error)}")

    def _suspend_until_due(self, step: Step) -> None:
        assert step.wake_at is not None
        if (left := (step.wake_at - clock.now()).total_seconds()) > 0:
            self.halt(Suspension(left, step.id))

    def _stop(self, why: str) -> NoReturn:
        self.halt(NeedsOperator(why))

    def halt(self, outcome: Exception) -> NoReturn:
        self._current.halt = Halt(outcome)
        raise self._current.halt


def _seconds(option: str, value: DurationLike) -> float:
    try:
        return seconds_left(value)
    except ValueError as error:
        raise Fail(f"`{option}`: {error}.") from None
