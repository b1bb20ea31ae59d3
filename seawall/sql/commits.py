"""Shields `on_commit` hooks from cancellation, and tells a listener when a write can no longer be undone.

A write is a change to a database, or a call that may change something in another system.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Protocol

from seawall import cancellation
from seawall.internals.django import commit_hooks, in_test_transaction


class WriteListener(Protocol):
    wrote: bool
    outer_transactions: Collection[object]  # The connections whose transaction a cancellation would not undo.

    def writing(self) -> None:
        """A write is about to start, and can still be stopped or rolled back."""

    def committing(self) -> None:
        """A write is about to start, and cannot be taken back. Raises `Cancelled` if it must not start."""

    def committed(self) -> None: ...


listener: ContextVar[WriteListener | None] = ContextVar("seawall_write_listener", default=None)


def waiting_listener() -> WriteListener | None:
    """Return the current listener, or None once it has been told of a write. Only the first write matters."""
    found = listener.get()
    return None if found is None or found.wrote else found


def begin_sending() -> None:
    """Call this before the first byte of a call that may change something. It may raise `Cancelled`."""
    if found := waiting_listener():
        found.committing()


def can_roll_back(connection: Any, writer: WriteListener) -> bool:
    """Whether an exception out of the view would undo what this connection writes now."""
    in_own_block = connection.in_atomic_block and connection not in writer.outer_transactions
    return bool(in_own_block and connection.commit_on_exit)  # With autocommit off, the caller commits.


@contextmanager
def reporting_to(new: WriteListener | None) -> Iterator[None]:
    token = listener.set(new)
    try:
        yield
    finally:
        listener.reset(token)


class _FirstHook:
    """An `on_commit` hook that reports the commit, and shields the later hooks from cancellation.

    It comes first in the list and belongs to no savepoint, so a partial rollback never drops it.
    """

    def __init__(self) -> None:
        self.hooks: list[Any] = []
        self.wrote_for: WriteListener | None = None

    def __call__(self) -> None:
        if self.wrote_for is not None:
            self.wrote_for.committed()
        # Django is taking the hooks off this very list, one by one.
        self.hooks[:] = [(ids, _shielded(hook), robust) for ids, hook, robust in self.hooks]


def note_statement(connection: Any, wrote_for: WriteListener | None) -> None:
    """Call this for each statement inside an atomic block."""
    if in_test_transaction(connection):
        return  # A test's transaction never commits, and the test may be counting its hooks.
    hooks = commit_hooks(connection)
    if not (hooks and isinstance(hooks[0][1], _FirstHook)):
        hooks.insert(0, (set(), _FirstHook(), False))
    first = hooks[0][1]
    first.hooks = hooks  # A rollback to a savepoint replaces the list.
    first.wrote_for = wrote_for or first.wrote_for


def _shielded(hook: Callable[[], object]) -> Callable[[], object]:
    @wraps(hook, updated=())
    def run() -> object:
        with cancellation.shield():
            return hook()

    return run
