"""Shields `on_commit` hooks from cancellation, and tells a listener when a write has been committed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Protocol

from seawall import cancellation
from seawall.internals.django import commit_hooks, in_test_transaction


class WriteListener(Protocol):
    def writing(self) -> None:
        """A write is about to start."""

    def committed(self) -> None: ...


listener: ContextVar[WriteListener | None] = ContextVar("seawall_write_listener", default=None)


@contextmanager
def reporting_to(new: WriteListener | None) -> Iterator[None]:
    token = listener.set(new)
    try:
        yield
    finally:
        listener.reset(token)


class _FirstHook:
    """Stands first among a transaction's `on_commit` hooks, and belongs to none of its savepoints."""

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
