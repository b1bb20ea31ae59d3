"""Runs one attempt of a job, in a worker or in a test."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from billiard.process import current_process
from django.db import InterfaceError, OperationalError, connection, transaction

from jobs import events
from jobs.definition.decorator import JobFunction, find
from jobs.errors import Fail, Interrupted, JobError, Snooze
from jobs.execution import calling, context, hooks, open_transactions, outcomes, policy
from jobs.execution.claimant import Claimant
from jobs.execution.policy import Verdict
from jobs.execution.process_state import isolated
from jobs.execution.programs import Programs
from jobs.models import Job
from jobs.storage import claims, stored_values
from seawall.cancellation.scopes import Scope
from seawall.errors import Cancelled, Reason
from seawall.sql.reconnecting import retry_on_disconnect
from seawall.telemetry import traces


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
    if claimant.slot is None and attempt.ctrl_c:  # It was meant for the test that runs the job.
        raise KeyboardInterrupt
    return ending


class _Attempt:
    def __init__(self, definition: JobFunction[..., Any], job: Job, claimant: Claimant) -> None:
        self._claimant = claimant
        self._definition = definition
        self._job = job
        self._scope = Scope()
        self._begun = False
        self._committed = False
        self.ctrl_c = False

    def run(self) -> Ending | None:
        try:
            isolated(self._call)
        except BaseException as error:
            return self._record(error)
        return Ending(policy.SUCCESS) if self._claimant.succeed(self._job) else None

    def run_atomically(self) -> Ending | None:
        job = self._job
        try:
            if not isolated(self._call_in_transaction):
                return None
        except BaseException as error:
            if not self._begun and isinstance(error, OperationalError | InterfaceError):
                # The database is locked or away, and the job has not run.
                return self._record(Snooze(0, refund=True))
            if not self._committed:
                return self._record(error)
            self.ctrl_c = calling.is_ctrl_c(error)
            events.hook_failed(error, hook="on_commit", job=job.name, id=job.id)
        if job.in_snapshot:  # If the claim is lost by now, whoever took it has completed the row.
            retry_on_disconnect(lambda: hooks.transact(lambda: outcomes.record(job, policy.SUCCESS)))
        return Ending(policy.SUCCESS)

    def _call_in_transaction(self) -> bool:
        """False if the claim is lost."""
        job = self._job
        with transaction.atomic():
            if not claims.pin(job, self._definition.hard_limit):
                return False
            transaction.on_commit(lambda: setattr(self, "_committed", True))
            self._call()
            if job.in_snapshot:
                outcomes.add_succeeded_attempt(job)
            elif not outcomes.succeed(job):
                transaction.set_rollback(True)
                return False
        return True

    def _call(self) -> None:
        definition, job = self._definition, self._job
        self._begun = True
        self._scope.move_deadline(time.monotonic() + definition.timeout)  # After any wait for SQLite's lock.
        try:
            call = definition.arguments.decode(job.arguments)
        except JobError as error:
            raise Fail(str(error)) from None  # No retry would fit better. A person can retry after a fix.

        slot = self._claimant.slot
        in_pool_process = slot is not None and current_process().name != "MainProcess"
        with (
            slot.running(job.id, job.task_id, definition.hard_limit, self._scope) if slot else nullcontext(),
            Programs(job.task_id, self._scope, owns_process=in_pool_process) as programs,
            open_transactions.TransactionGuard(savepoints=not definition.atomic),
            self._scope,
            context.inside(job, atomic=definition.atomic),
        ):
            result = calling.call(definition.function, *call.args, **call.kwargs)
            if programs.interrupted:  # `subprocess.run` returns as usual when its program is killed.
                raise Cancelled
        self._keep(result)

    def _why(self, stop: BaseException) -> str:
        return {
            Reason.DEADLINE: f"The job ran past its timeout of {self._definition.timeout:g} s.",
            Reason.REQUESTED: "The job was cancelled.",
            Reason.SHUTDOWN: "Its worker shut down.",
            None: f"The job was stopped by {calling.describe(stop)}.",
        }[self._scope.reason]

    def _keep(self, result: Any) -> None:
        try:
            self._job.stored_result = "" if result is None else stored_values.encode(result)
        except ValueError as why:  # The work is done, and failing would repeat it.
            events.result_dropped(job=self._job.name, id=self._job.id, why=why)

    def _record(self, raised: BaseException) -> Ending | None:
        self.ctrl_c = calling.is_ctrl_c(raised)
        self._job.in_snapshot = False
        if isinstance(raised, Exception):
            error = calling.printable(raised)
        else:
            error = Interrupted(self._why(raised))
            error.__cause__ = raised
            error = calling.printable(error.with_traceback(raised.__traceback__))
        # By the cancellation's state, since a library may have turned `Cancelled` into an error of its own.
        shut_down = self._scope.reason == Reason.SHUTDOWN and not isinstance(error, Fail | Snooze)
        verdict = policy.PUT_BACK if shut_down else outcomes.judge(self._job, error)
        recorded = retry_on_disconnect(
            lambda: hooks.transact(lambda: outcomes.record(self._job, verdict, error))
        )
        if recorded is None:
            return None
        # A commit can raise and have happened all the same, if the connection broke.
        return Ending(recorded, None if recorded == policy.SUCCESS else calling.reportable(error))
