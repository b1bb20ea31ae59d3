"""Records how an attempt ended, and moves the job on."""

import hashlib
import random
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.db import IntegrityError, connection, transaction
from django.db.models.functions import Now

from jobs import events
from jobs.config import config
from jobs.definition.registry import find
from jobs.errors import Fail, NeedsOperator, Retry, Snooze, Suspension, summary, traceback_of
from jobs.execution import cancel_files, hooks, policy
from jobs.execution.policy import Decision
from jobs.models import Attempt, Job, Outcome, State, Step
from jobs.states import BY_CELERY
from jobs.steps import undoing
from jobs.storage import claims, debouncing, limits, lines
from seawall.sql.transactions import bounded_transaction


def decide(job: Job, error: Exception, *, timed_out: bool = False) -> Decision:
    """A library may turn a timeout into an error of its own, which `retry_on` need not list."""
    definition = find(job.name)
    return policy.after_error(
        error,
        failures=job.failures,
        retries=job.retries,
        delay=job.retry_delay,
        max_delay=config().jobs.max_retry_delay,
        random=random.random(),
        retry_on=definition.retry_on if definition and not timed_out else (Exception,),
    )


def record(job: Job, decision: Decision, error: Exception | None = None) -> Decision | None:
    """Call it in a transaction. Returns what was recorded, or None if the claim on `job` was lost."""
    row = claims.held(job)
    locked = row.select_for_update(no_key=True).values_list("cancel_requested", "cancelled_by").first()
    if locked is None:
        return None
    cancel_requested, cancelled_by = locked
    changes: dict[str, Any] = {"progress": job.progress, "progress_note": job.progress_note}
    if (committed := _take_committed_result(job)) is not None:
        decision, error, job.stored_result = policy.SUCCESS, None, committed
        if job.dependents.exists():  # It enqueued a dependent, but could not flag its own row.
            changes["awaited"] = True
    if (asked_by := cancel_files.read(job)) is not None:
        cancel_requested, cancelled_by = True, asked_by
        transaction.on_commit(lambda: cancel_files.remove(job))
    if cancel_requested and decision != policy.SUCCESS:  # Work that is done stays done.
        decision = policy.CANCELLATION
    if decision == policy.CANCELLATION:  # Only Celery's `terminate` stops a job without a request.
        changes["cancelled_by"] = cancelled_by if cancel_requested else BY_CELERY
    if (
        isinstance(error, Suspension)
        and Step.objects.filter(id=error.step_id).exclude(finished_at=None).exists()
    ):
        decision = replace(
            decision, delay=0
        )  # Its event came while it was still running, and so woke nothing.
    if decision.state == State.SCHEDULED:
        changes["run_at"] = Now() + timedelta(seconds=decision.delay)
    else:
        changes["finished_at"] = Now()
    if decision.outcome == Outcome.SNOOZED:
        changes["attempt"] = job.attempt - 1
    else:
        changes["error"] = summary(error) if error is not None and decision != policy.CANCELLATION else ""
        changes["failures"] = job.failures + (decision.outcome == Outcome.FAILED)
        changes["crashes"] = job.crashes + (decision.outcome == Outcome.CRASHED)
    if decision == policy.SUCCESS:
        changes |= {"stored_result": job.stored_result, "stored_checkpoint": ""}
    if decision.state == State.FAILED and job.debounce_key:
        changes["place"] = None  # Unlike an ordered job, it does not hold back its successor.
    row.update(state=decision.state, claim=None, lease_until=None, cancel_requested=False, **changes)

    # A job may snooze without end, so snoozes leave no rows.
    if decision.outcome != Outcome.SNOOZED and committed is None:
        _add_attempt(job, decision.outcome, error)
    if job.attempt > Attempt.KEPT and decision.outcome != Outcome.SNOOZED:
        job.attempts.filter(number__lte=job.attempt - Attempt.KEPT).delete()
    is_stopped = decision.state == State.FAILED and isinstance(error, NeedsOperator)
    if decision.state in (State.FAILED, State.CANCELLED) and not is_stopped:
        undoing.enqueue(job)
        hooks.call(job)
    transaction.on_commit(lambda: _announce(job, decision, error))
    limits.release(job, refund=isinstance(error, Snooze) and error.refund)
    if decision.state != State.SCHEDULED:
        lines.release(job)
    elif job.debounce_key:
        debouncing.supersede(job.line)
    return decision


def record_crash(job: Job, error: Exception) -> Decision | None:
    """Earlier crashes are forgiven if the job's checkpoint has moved since the last of them."""
    digests = job.attempts.filter(outcome=Outcome.CRASHED).values_list("checkpoint_digest", flat=True)
    if job.crashes and (digests.last() or "") != _checkpoint_digest(job):
        job.crashes = 0
    return record(job, policy.after_crash(crashes=job.crashes), error)


def succeed(job: Job) -> bool:
    """Record a success, in one statement where the database allows it. False if the claim was lost."""
    if connection.vendor != "postgresql" or job.attempt > Attempt.KEPT:
        with bounded_transaction():
            return record(job, policy.SUCCESS) is not None
    with bounded_transaction(index_scans=True) if job.limit_key else nullcontext():
        if recorded := claims.release_as_succeeded(job):
            after_success(job)
            limits.release(job)
    return recorded


def add_succeeded_attempt(job: Job) -> None:
    """The success mark of an atomic job whose transaction may not update the job's row.

    Once this is committed, `record` completes the job, whoever calls it and with whatever decision.
    """
    _add_attempt(job, Outcome.SUCCEEDED, None, job.stored_result)


def after_success(job: Job) -> None:
    transaction.on_commit(lambda: _announce(job, policy.SUCCESS, None))
    lines.release(job)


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
        traceback=traceback_of(error) if error is not None and error.__traceback__ else "",
        stored_result=stored_result,
        checkpoint_digest=_checkpoint_digest(job) if outcome == Outcome.CRASHED else "",
    )


def _checkpoint_digest(job: Job) -> str:
    return hashlib.sha256(job.stored_checkpoint.encode()).hexdigest() if job.stored_checkpoint else ""


def _announce(job: Job, decision: Decision, error: Exception | None) -> None:
    fields: dict[str, Any] = {"job": job.name, "id": job.id, "attempt": job.attempt}
    unexpected = None if isinstance(error, Fail | Retry) else error
    if decision.state == State.CANCELLED:
        events.cancelled(**fields)
    elif decision is policy.PUT_BACK:
        events.put_back(**fields)
    elif error is None:
        events.succeeded(**fields)
    elif decision.state == State.FAILED:
        events.failed(unexpected, **fields, error=summary(error))
    elif decision.outcome == Outcome.SNOOZED:
        events.snoozed(**fields, delay=decision.delay)
    elif decision.outcome == Outcome.CRASHED:
        events.rescued(**fields)
    else:
        events.retrying(unexpected, **fields, delay=decision.delay, error=summary(error))
