"""Calls a job's failure hooks. Whatever a hook does, its job must still end."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from django.db import IntegrityError, connection, transaction

from jobs import events
from jobs.definition.decorator import JobFunction, find
from jobs.execution import calling, context, open_transactions, process_state
from jobs.models import Job
from seawall.cancellation.scopes import Scope
from seawall.config import config
from seawall.sql.transactions import bounded_transaction

T = TypeVar("T")

_wary: ContextVar[bool] = ContextVar("seawall_wary_of_hooks", default=False)


def transact(write: Callable[[], T]) -> T:
    """Run `write`, which may call hooks, in a transaction that none of them can keep from committing.

    Foreign keys are checked at the commit, when it is too late to undo one hook. Checking after each hook
    reads all of a SQLite file, so that is kept for the second try.
    """
    try:
        with bounded_transaction():
            return write()
    except IntegrityError:
        if connection.in_atomic_block:
            raise
    token = _wary.set(True)
    try:
        with bounded_transaction():
            return write()
    finally:
        _wary.reset(token)


def call(job: Job) -> None:
    definition = find(job.name)
    if definition is None:
        return
    for hook in definition.failure_hooks:
        try:
            process_state.in_own_context(partial(_call_one, hook, definition, job))
        except BaseException as error:
            if calling.is_ctrl_c(error):
                raise
            events.hook_failed(error, hook="on_failure", job=job.name, id=job.id)


def _call_one(hook: Callable[..., object], definition: JobFunction[..., object], job: Job) -> None:
    # In a scope of its own: an operator's request that is cancelled now must not skip the hook.
    # It ends well before PostgreSQL would end the whole transaction for its silence.
    with transaction.atomic(), context.inside(job, atomic=True), Scope(config().jobs.lease / 2):
        arguments = definition.arguments.decode(job.arguments)
        with open_transactions.TransactionGuard():
            calling.call(hook, *arguments.args, **arguments.kwargs)
        if _wary.get():
            connection.check_constraints()
