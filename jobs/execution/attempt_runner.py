"""Runs one attempt of a job, in a worker or in a test."""

import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from billiard.process import current_process
from django.db import InterfaceError, OperationalError, connection, transaction

from jobs import events
from jobs.definition.registry import JobDefinition, find
from jobs.errors import Crash, Fail, Halt, Interrupted, JobError, Snooze
from jobs.execution import context, function_calls, hooks, open_transactions, outcomes, policy
from jobs.execution.fetcher import Fetcher
from jobs.execution.policy import Decision
from jobs.execution.process_state import isolated
from jobs.execution.subprocesses import Subprocesses
from jobs.models import Job
from jobs.states import Outcome, State
from jobs.storage import claims, stored_values
from seawall.cancellation.scopes import Scope
from seawall.errors import Cancelled, Reason
from seawall.limits.outer_retries import OuterRetries
from seawall.sql import sessions
from seawall.sql.reconnecting import RETRY_TIMEOUT, retry_on_disconnect
from seawall.telemetry import traces


@dataclass(frozen=True)
class AttemptResult:
    decision: Decision
    error: Exception | None = None


def run(job: Job, fetcher: Fetcher) -> AttemptResult | None:
    """Run a job that `fetcher` has claimed. None if the claim was lost before the attempt ended."""
    connection.health_check_done = True  # The claim has just shown that the connection works.
    definition = find(job.name)
    assert definition is not None, "A process claims only the jobs that it knows."
    attempt = _Attempt(definition, job, fetcher)
    own_id, started = str(job.id), time.monotonic()
    with traces.resumed(
        job.trace, job.name, own_id, {"seawall.job_id": own_id, "seawall.attempt": job.attempt}
    ):
        result = attempt.run_atomically() if definition.atomic else attempt.run()
        if result is None:
            events.superseded(job=job.name, id=job.id, attempt=job.attempt)
            return None
        events.ran(job=job.name, id=job.id, seconds=time.monotonic() - started)
        if result.error is not None and not isinstance(result.error, Snooze):
            traces.fail(type(result.error).__name__)
    if fetcher.slot is None and attempt.ctrl_c:  # Outside a worker, Ctrl+C must stop the test run.
        raise KeyboardInterrupt
    return result


class _Attempt:
    def __init__(self, definition: JobDefinition, job: Job, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._definition = definition
        self._job = job
        self._scope = Scope()
        self._retries = OuterRetries(definition.retry_on)
        self._begun = False
        self._committed = False
        self.ctrl_c = False

    def run(self) -> AttemptResult | None:
        try:
            isolated(self._call)
        except BaseException as error:
            return self._record(error)
        if slot := self._fetcher.slot:  # The function has returned, so a slow write is not its timeout.
            slot.move_hard_limit(self._definition.hard_limit + RETRY_TIMEOUT)
        return AttemptResult(policy.SUCCESS) if self._fetcher.succeed(self._job) else None

    def run_atomically(self) -> AttemptResult | None:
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
            self.ctrl_c = function_calls.is_ctrl_c(error)
            events.hook_failed(error, hook="on_commit", job=job.name, id=job.id)
        if job.in_snapshot:  # If the claim is lost by now, whoever took it has completed the row.
            retry_on_disconnect(lambda: hooks.transact(lambda: outcomes.record(job, policy.SUCCESS)))
        return AttemptResult(policy.SUCCESS)

    def _call_in_transaction(self) -> bool:
        """False if the claim is lost."""
        job = self._job
        with transaction.atomic():
            if not claims.lock(job, self._definition.hard_limit):
                return False
            transaction.on_commit(lambda: setattr(self, "_committed", True))
            with sessions.restoring_access(is_clean=True):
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
            raise Fail(str(error)) from None  # Retrying cannot help until the code is fixed.

        slot = self._fetcher.slot
        in_pool_process = slot is not None and current_process().name != "MainProcess"
        with (
            slot.running(job.id, job.task_id, definition.hard_limit, self._scope) if slot else nullcontext(),
            Subprocesses(job.task_id, self._scope, owns_process=in_pool_process) as subprocesses,
            open_transactions.TransactionGuard(savepoints=not definition.atomic),
            self._scope,
            context.inside(job, atomic=definition.atomic) as current,
            self._retries.announced() if job.retries else nullcontext(),
        ):
            current.subprocesses = subprocesses
            result = function_calls.call(definition.function, *call.args, **call.kwargs)
            if subprocesses.interrupted:  # `subprocess.run` returns as usual when its program is killed.
                raise Cancelled
        self._keep(result)

    def _why(self, stop: BaseException) -> str:
        return {
            Reason.DEADLINE: f"The job ran past its timeout of {self._definition.timeout:g} s.",
            Reason.REQUESTED: "The job was cancelled.",
            Reason.SHUTDOWN: "Its worker shut down.",
            None: f"The job was stopped by {function_calls.describe(stop)}.",
        }[self._scope.reason]

    def _keep(self, result: Any) -> None:
        try:
            self._job.stored_result = "" if result is None else stored_values.encode(result)
        except ValueError as why:  # The work is done, and failing would repeat it.
            events.result_dropped(job=self._job.name, id=self._job.id, why=why)

    def _record(self, raised: BaseException) -> AttemptResult | None:
        self.ctrl_c = function_calls.is_ctrl_c(raised)
        self._job.in_snapshot = False
        if isinstance(raised, Halt):
            error = raised.outcome
        elif isinstance(raised, Exception):
            error = function_calls.printable(raised)
        else:
            error = Interrupted(self._why(raised))
            error.__cause__ = raised
            error = function_calls.printable(error.with_traceback(raised.__traceback__))
        # Ask the scope, since a library may have turned `Cancelled` into an error of its own.
        shut_down = self._scope.reason == Reason.SHUTDOWN and not isinstance(error, Fail | Snooze)
        timed_out = self._scope.reason == Reason.DEADLINE
        decision = policy.PUT_BACK if shut_down else outcomes.decide(self._job, error, timed_out=timed_out)
        if isinstance(error, Crash):
            decision = policy.after_crash(crashes=self._job.crashes)
        if decision.outcome == Outcome.FAILED and decision.state == State.SCHEDULED:
            decision = replace(decision, delay=max(decision.delay, self._retries.min_delay))
        recorded = retry_on_disconnect(
            lambda: hooks.transact(lambda: outcomes.record(self._job, decision, error))
        )
        if recorded is None:
            return None
        # A commit can raise and have happened all the same, if the connection broke.
        return AttemptResult(
            recorded, None if recorded == policy.SUCCESS else function_calls.reportable(error)
        )
