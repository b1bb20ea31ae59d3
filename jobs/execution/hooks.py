"""Calls a job's failure hooks. Whatever a hook does, its job must still end, and no call is lost."""

import random
from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from django.db import IntegrityError, connection, transaction
from django.db.models.functions import Now

from jobs import events
from jobs.config import config
from jobs.definition.registry import JobDefinition, find
from jobs.errors import Interrupted, JobError, summary, traceback_of
from jobs.execution import context, function_calls, open_transactions, process_state
from jobs.models import HookCall, Job, State
from jobs.states import BY_SUCCESSOR
from seawall import cancellation
from seawall.cancellation.scopes import Scope
from seawall.limits.backoff import backoff
from seawall.sql import sessions
from seawall.sql.transactions import bounded_transaction

T = TypeVar("T")

FIRST_PAUSE = 1.0

_checks_constraints: ContextVar[bool] = ContextVar("seawall_hooks_check_constraints", default=False)


def transact(write: Callable[[], T]) -> T:
    """Run `write`, which may call hooks, in a transaction that no hook can keep from committing.

    Foreign keys are checked at the commit, when it is too late to undo one hook. Checking after each hook
    reads the whole of a SQLite file, so that is done only on a second try.
    """
    try:
        with bounded_transaction():
            return write()
    except IntegrityError:
        if connection.in_atomic_block:
            raise
    token = _checks_constraints.set(True)
    try:
        with bounded_transaction():
            return write()
    finally:
        _checks_constraints.reset(token)


def call(job: Job) -> None:
    """Call it in the transaction that ends the job. A hook that cannot succeed now is recorded as owed."""
    if (definition := find(job.name)) is None:
        _save(job, HookCall.ALL, retry_at=Now())
        return
    for name, hook in _by_name(definition).items():
        _try(job, name, partial(_call_one, hook, definition, job), failures=0, recorded=not _is_ours(hook))


def call_again(job: Job, owed: HookCall) -> None:
    """Call it in a transaction that has locked the job."""
    definition = find(job.name)
    assert definition is not None, "A process calls only the hooks of jobs that it knows."
    if owed.name == HookCall.ALL:
        owed.delete()
        call(job)
    elif hook := _by_name(definition).get(owed.name):
        _try(job, owed.name, partial(_call_one, hook, definition, job), owed.failures)
    else:  # In the middle of a deploy, another worker may have it.
        gone = JobError(f"{job.name} has no failure hook named {owed.name}. Declare it again.")
        _record_failure(job, owed.name, gone, owed.failures + 1)


def call_off(job: Job) -> None:
    """A job that is retried has no failure to make up for any more."""
    job.hook_calls.filter(succeeded_at=None).delete()
    job.hook_calls.exclude(retry_at=None).update(retry_at=None, failures=0, error="", traceback="")


def have_run(job: Job) -> bool:
    """Whether a hook was called when the job ended. Jobs that release 0.1.0 ended have no record of that."""
    if (
        job.state not in (State.FAILED, State.CANCELLED)
        or job.needs_operator
        or job.cancelled_by == BY_SUCCESSOR
    ):
        return False
    if (definition := find(job.name)) and not all(map(_is_ours, definition.failure_hooks)):
        return True
    return job.hook_calls.exclude(name=HookCall.ALL).exists()


def _is_ours(hook: Callable[..., object]) -> bool:
    """The hook that sends the signal of Django's Tasks API is nothing for an operator to weigh."""
    return str(getattr(hook, "__module__", "")).startswith("jobs.")


def _by_name(definition: JobDefinition) -> dict[str, Callable[..., object]]:
    """A name has no module in it, so that it outlasts a move of the code."""
    named: dict[str, Callable[..., object]] = {}
    for hook in definition.failure_hooks:
        name = getattr(hook, "__name__", type(hook).__name__)[:200]
        named[f"{name} #{len(named) + 1}" if name in named else name] = hook
    return named


def _try(job: Job, name: str, work: Callable[[], None], failures: int, *, recorded: bool = True) -> None:
    try:
        process_state.in_own_context(work)
    except BaseException as error:
        if function_calls.is_ctrl_c(error):
            raise
        _record_failure(job, name, error, failures + 1)
    else:
        if recorded:
            _save(job, name, succeeded_at=Now(), retry_at=None, failures=failures, error="", traceback="")


def _record_failure(job: Job, name: str, error: BaseException, failures: int) -> None:
    events.hook_failed(error, hook="on_failure", job=job.name, id=job.id)
    if not isinstance(error, Exception):
        error = Interrupted(f"It was stopped by {function_calls.describe(error)}.").with_traceback(
            error.__traceback__
        )
    error = function_calls.printable(error)
    pause = backoff(failures, FIRST_PAUSE, config().jobs.max_retry_delay, random.random())
    retry_at = Now() + timedelta(seconds=pause)
    _save(
        job, name, retry_at=retry_at, failures=failures, error=summary(error), traceback=traceback_of(error)
    )


def _save(job: Job, name: str, **values: Any) -> None:
    with cancellation.shield():  # Like the hook itself, this outlasts an operator's request.
        if not HookCall.objects.filter(job=job, name=name).update(**values):
            HookCall.objects.create(job=job, name=name, **values)


def _call_one(hook: Callable[..., object], definition: JobDefinition, job: Job) -> None:
    # The hook has its own cancellation scope, so that cancelling an operator's request does not skip it. That
    # scope's deadline comes well before PostgreSQL's timeout for an idle transaction.
    with transaction.atomic(), context.inside(job, atomic=True), Scope(config().jobs.lease / 2):
        arguments = definition.arguments.decode(job.arguments)
        with sessions.restoring_access(), open_transactions.TransactionGuard():
            function_calls.call(hook, *arguments.args, **arguments.kwargs)
        if _checks_constraints.get():
            connection.check_constraints()
