"""Calls a job's failure hooks. Whatever a hook does, its job must still end."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from django.db import IntegrityError, connection, transaction

from jobs import events
from jobs.definition.registry import JobDefinition, find
from jobs.execution import calling, context, open_transactions, process_state
from jobs.models import Job
from seawall.cancellation.scopes import Scope
from seawall.config import config
from seawall.sql.transactions import bounded_transaction

T = TypeVar("T")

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


def _call_one(hook: Callable[..., object], definition: JobDefinition, job: Job) -> None:
    # The hook has its own cancellation scope, so that cancelling an operator's request does not skip it. That
    # scope's deadline comes well before PostgreSQL's timeout for an idle transaction.
    with transaction.atomic(), context.inside(job, atomic=True), Scope(config().jobs.lease / 2):
        arguments = definition.arguments.decode(job.arguments)
        with open_transactions.TransactionGuard():
            calling.call(hook, *arguments.args, **arguments.kwargs)
        if _checks_constraints.get():
            connection.check_constraints()
