"""Runs one attempt of a job, in a worker or in a test."""

import asyncio
import inspect
import time
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from asgiref.sync import async_to_sync
from django.db import InterfaceError, OperationalError, connection, transaction

from jobs import claims, context, events, hooks, outcomes, policy, stored_values
from jobs.claimant import Claimant
from jobs.definitions import JobFunction, find
from jobs.errors import Fail, Interrupted, JobError, Snooze
from jobs.models import Job
from jobs.policy import Verdict
from seawall import traces
from seawall.errors import Cancelled, Reason
from seawall.interrupts import interruptible
from seawall.scopes import Scope
from seawall.sql.patience import patiently


@dataclass(frozen=True)
class Ending:
    verdict: Verdict
    error: Exception | None = None


def run(job: Job, claimant: Claimant) -> Ending | None:
    """Run a job that `claimant` has claimed. None if the claim was lost before the attempt ended."""
    connection.health_check_done = True  # The claim has just used it.
    definition = find(job.name)
    assert definition is not None, "A process claims only the jobs that it knows."
    attempt = _Attempt(definition, job, claimant)
    own_id, started = str(job.id), time.monotonic()
    with traces.resumed(
        job.trace, job.name, own_id, {"seawall.job_id": own_id, "seawall.attempt": job.attempt}
    ):
        ending = attempt.run_atomically() if definition.atomic else attempt.run()
        if ending is None:
            events.superseded(job=job.name, id=job.id, attempt=job.attempt)
            return None
        events.ran(job=job.name, id=job.id, seconds=time.monotonic() - started)
        if ending.error is not None and not isinstance(ending.error, Snooze):
            traces.fail(type(ending.error).__name__)
    return ending


class _Attempt:
    def __init__(self, definition: JobFunction[..., Any], job: Job, claimant: Claimant) -> None:
        self._claimant = claimant
        self._definition = definition
        self._job = job
        self._scope = Scope()
        self._begun = False

    def run(self) -> Ending | None:
        try:
            self._call()
        except Exception as error:
            return self._record(error)
        return Ending(policy.SUCCESS) if self._claimant.succeed(self._job) else None

    def run_atomically(self) -> Ending | None:
        committed: list[bool] = []
        try:
            with transaction.atomic():
                if not claims.pin(self._job, self._definition.hard_limit):
                    return None
                transaction.on_commit(lambda: committed.append(True))
                self._call()
                if not outcomes.succeed(self._job):
                    transaction.set_rollback(True)
                    return None
        except Exception as error:
            if not self._begun and isinstance(error, OperationalError | InterfaceError):
                # The database is locked or away, and the job has not run.
                return self._record(Snooze(0, refund=True))
            if not committed:
                return self._record(error)
            events.hook_failed(error, hook="on_commit", job=self._job.name, id=self._job.id)
        return Ending(policy.SUCCESS)

    def _call(self) -> None:
        definition, job = self._definition, self._job
        self._begun = True
        self._scope.move_deadline(time.monotonic() + definition.timeout)  # After any wait for SQLite's lock.
        try:
            call = definition.arguments.decode(job.arguments)
        except JobError as error:
            raise Fail(str(error)) from None  # No retry would fit better. A person can retry after a fix.

        async def awaited() -> Any:
            return await interruptible(definition.function(*call.args, **call.kwargs))

        slot = self._claimant.slot
        try:
            with (
                self._scope,
                slot.running(job.id, job.task_id, definition.hard_limit, self._scope)
                if slot
                else nullcontext(),
                context.inside(job, atomic=definition.atomic),
            ):
                if inspect.iscoroutinefunction(definition.function):
                    result = async_to_sync(awaited)()
                else:
                    result = definition.function(*call.args, **call.kwargs)
        except Exception:
            raise
        except (Cancelled, SystemExit, asyncio.CancelledError, BaseExceptionGroup) as stop:
            raise Interrupted(self._why(stop)) from stop
        self._keep(result)

    def _why(self, stop: BaseException) -> str:
        return {
            Reason.DEADLINE: f"The job ran past its timeout of {self._definition.timeout:g} s.",
            Reason.REQUESTED: "The job was cancelled.",
            Reason.SHUTDOWN: "Its worker shut down.",
            None: f"The job was stopped by {type(stop).__name__}({stop}).",
        }[self._scope.reason]

    def _keep(self, result: Any) -> None:
        try:
            self._job.stored_result = "" if result is None else stored_values.encode(result)
        except ValueError as why:  # The work is done, and failing would repeat it.
            events.result_dropped(job=self._job.name, id=self._job.id, why=why)

    def _record(self, error: Exception) -> Ending | None:
        # By the cancellation's state, since a library may have turned `Cancelled` into an error of its own.
        shut_down = self._scope.reason == Reason.SHUTDOWN and not isinstance(error, Fail | Snooze)
        verdict = policy.PUT_BACK if shut_down else outcomes.judge(self._job, error)
        recorded = patiently(lambda: hooks.transact(lambda: outcomes.record(self._job, verdict, error)))
        return None if recorded is None else Ending(recorded, error)
