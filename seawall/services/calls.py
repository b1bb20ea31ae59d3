"""Calls a declared function, sync or async, on the present thread."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from asgiref.sync import async_to_sync
from django.db import OperationalError, connections

from seawall import cancellation
from seawall.cancellation import scopes
from seawall.cancellation.interrupts import interruptible
from seawall.cancellation.scopes import Scope
from seawall.errors import Cancelled, Reason
from seawall.formatting import shorten

MAX_SUMMARY_LENGTH = 200
SQL_TIMEOUT = 2.0


def call(
    function: Callable[..., Any], *arguments: Any, timeout: float | None = None, late_fails: bool = False
) -> None:
    """Call the function with a timeout, which cannot stop a blocking call.

    With `late_fails`, a function that returns after the timeout counts as failed too.
    """
    with Scope(timeout, scopes.current.get()) as scope:
        scope.check()
        if inspect.isawaitable(outcome := function(*arguments)):
            async_to_sync(interruptible)(outcome)
        if late_fails and scope.reason is Reason.DEADLINE:
            raise Cancelled(Reason.DEADLINE)


def attempt(
    function: Callable[..., Any], *arguments: Any, timeout: float | None = None, late_fails: bool = False
) -> BaseException | None:
    """Return what the call raised. That includes `sys.exit()`, which would end the thread silently."""
    try:
        call(function, *arguments, timeout=timeout, late_fails=late_fails)
    except BaseException as error:
        return error
    return None


def summary(error: BaseException) -> str:
    if isinstance(error, Cancelled) and error.reason is Reason.DEADLINE:
        return "it ran out of time"
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return shorten(text.rstrip(":."), MAX_SUMMARY_LENGTH)


@contextmanager
def bounded_sql(seconds: float = SQL_TIMEOUT) -> Iterator[None]:
    """Turns a locked table or a silent connection into a database error."""
    try:
        with cancellation.after(seconds):
            yield
    except Cancelled:
        cancellation.check()
        raise OperationalError(f"no answer within {seconds:g} s") from None


def drop_connections(*, keep_healthy: bool = False) -> None:
    """End this thread's database connections. `keep_healthy` spares those that a request would keep."""
    for connection in connections.all(initialized_only=True):
        with suppress(Exception):
            if keep_healthy and not connection.in_atomic_block:
                connection.close_if_unusable_or_obsolete()
                continue
            connection.close()
        if connection.in_atomic_block:  # Left open by its user; Django would never connect it again.
            del connections[connection.alias]
