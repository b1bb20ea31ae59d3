"""Records how an attempt ended, and moves the job on."""

import random
import traceback
from contextlib import nullcontext, suppress
from datetime import timedelta
from typing import Any

from django.db import IntegrityError, connection, transaction
from django.db.models.functions import Now

from jobs import events
from jobs.definition.decorator import find
from jobs.errors import Fail, Retry, Snooze
from jobs.execution import cancel_files, hooks, policy
from jobs.execution.policy import Verdict
from jobs.models import Attempt, Job, Outcome, State
from jobs.storage import claims, limits
from seawall.config import config
from seawall.interfaces.formatting import one_line, shorten
from seawall.sql.transactions import bounded_transaction

MAX_ERROR_LENGTH = 1000
MAX_TRACEBACK_LENGTH = 20_000


def judge(job: Job, error: Exception) -> Verdict:
    return policy.after_error(
        error,
        failures=job.failures,
        retries=job.retries,
        delay=job.retry_delay,
        longest=config().jobs.max_retry_delay,
        random=random.random(),
    )


def record(job: Job, verdict: Verdict, error: Exception | None = None) -> Verdict | None:
    """Call it in a transaction. Returns what was recorded: nothing, if the claim on `job` has been lost."""
    row = claims.held(job)
    cancel_requested = row.select_for_update(no_key=True).values_list("cancel_requested", flat=True).first()
    if cancel_requested is None:
        return None
    changes: dict[str, Any] = {"progress": job.progress, "progress_note": job.progress_note}
    if (committed := _take_committed_result(job)) is not None:
        verdict, error, job.stored_result = policy.SUCCESS, None, committed
        if job.dependents.exists():  # The job could not note a continuation that it gave itself.
            changes["awaited"] = True
    if cancel_files.exists(job.id, job.claim):
        cancel_requested = True
        transaction.on_commit(lambda: cancel_files.remove(job))
    if cancel_requested and verdict != policy.SUCCESS:  # Work that is done stays done.
        verdict = policy.CANCELLATION
    if verdict.state == State.SCHEDULED:
        changes["run_at"] = Now() + timedelta(seconds=verdict.delay)
    else:
        changes["finished_at"] = Now()
    if verdict.outcome == Outcome.SNOOZED:
        changes["attempt"] = job.attempt - 1
    else:
        changes["error"] = summary(error) if error is not None and verdict != policy.CANCELLATION else ""
        changes["failures"] = job.failures + (verdict.outcome == Outcome.FAILED)
        changes["crashes"] = job.crashes + (verdict.outcome == Outcome.CRASHED)
    if verdict == policy.SUCCESS:
        changes |= {"stored_result": job.stored_result, "stored_checkpoint": ""}
    row.update(state=verdict.state, claim=None, lease_until=None, cancel_requested=False, **changes)

    # A job may snooze without end, so snoozes leave no rows.
    if verdict.outcome != Outcome.SNOOZED and committed is None:
        _add_attempt(job, verdict.outcome, error)
    if job.attempt > Attempt.KEPT and verdict.outcome != Outcome.SNOOZED:
        job.attempts.filter(number__lte=job.attempt - Attempt.KEPT).delete()
    if verdict.state in (State.FAILED, State.CANCELLED):
        hooks.call(job)
    transaction.on_commit(lambda: _announce(job, verdict, error))
    limits.release(job, refund=isinstance(error, Snooze) and error.refund)
    return verdict


def succeed(job: Job) -> bool:
    """`record` for the usual ending, in one statement where the database allows it."""
    if connection.vendor != "postgresql" or job.attempt > Attempt.KEPT:
        with bounded_transaction():
            return record(job, policy.SUCCESS) is not None
    with bounded_transaction(index_scans=True) if job.limit_key else nullcontext():
        if recorded := claims.release_as_succeeded(job):
            announce_success(job)
            limits.release(job)
    return recorded


def add_succeeded_attempt(job: Job) -> None:
    """The success mark of an atomic job whose transaction may not update the job's row.

    Once this is committed, `record` completes the job, whoever calls it and with whatever verdict.
    """
    _add_attempt(job, Outcome.SUCCEEDED, None, job.stored_result)


def announce_success(job: Job) -> None:
    transaction.on_commit(lambda: _announce(job, policy.SUCCESS, None))


def summary(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip().removeprefix("jobs.errors.")
    return one_line(shorten(text, MAX_ERROR_LENGTH))


def _take_committed_result(job: Job) -> str | None:
    """The result that `add_succeeded_attempt` stored for the current attempt, or None if it did not."""
    if connection.vendor != "postgresql" or ((definition := find(job.name)) and not definition.atomic):
        return None
    # The process may have died with its commit under way. An insert waits for that, and a read would not.
    with suppress(IntegrityError), transaction.atomic():
        _add_attempt(job, Outcome.CRASHED, None)
        transaction.set_rollback(True)
        return None
    attempt = job.attempts.filter(number=job.attempt, outcome=Outcome.SUCCEEDED)
    result = attempt.values_list("stored_result", flat=True).first()
    if result:
        attempt.update(stored_result="")
    return result


def _add_attempt(job: Job, outcome: Outcome, error: Exception | None, stored_result: str = "") -> None:
    assert job.started_at is not None
    Attempt.objects.create(
        job=job,
        number=job.attempt,
        outcome=outcome,
        worker=job.worker,
        task_id=job.task_id,
        started_at=job.started_at,
        error="" if error is None else summary(error),
        traceback=_traceback(error) if error is not None and error.__traceback__ else "",
        stored_result=stored_result,
    )


def _traceback(error: Exception) -> str:
    text = "".join(traceback.format_exception(error))
    if len(text) > MAX_TRACEBACK_LENGTH:
        text = (
            f"(Only the last {MAX_TRACEBACK_LENGTH:,} characters are kept.)\n{text[-MAX_TRACEBACK_LENGTH:]}"
        )
    # Escaping also removes NUL and lone surrogates, which a database refuses.
    return "\n".join(map(one_line, text.splitlines()))


def _announce(job: Job, verdict: Verdict, error: Exception | None) -> None:
    fields: dict[str, Any] = {"job": job.name, "id": job.id, "attempt": job.attempt}
    unexpected = None if isinstance(error, Fail | Retry) else error
    if verdict.state == State.CANCELLED:
        events.cancelled(**fields)
    elif verdict is policy.PUT_BACK:
        events.put_back(**fields)
    elif error is None:
        events.succeeded(**fields)
    elif verdict.state == State.FAILED:
        events.failed(unexpected, **fields, error=summary(error))
    elif verdict.outcome == Outcome.SNOOZED:
        events.snoozed(**fields, delay=verdict.delay)
    elif verdict.outcome == Outcome.CRASHED:
        events.rescued(**fields)
    else:
        events.retrying(unexpected, **fields, delay=verdict.delay, error=summary(error))
