"""Keeps one slow thing from taking every request thread of a process."""

import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from seawall.errors import Unavailable


class OverBudget(Unavailable):
    """Too many of this process's request threads are already waiting for the same thing."""

    code = "overloaded"
    public_message = "The service is busy. Try again shortly."
    retry_after = 1.0

    def __init__(self, message: str, retry_when: Future[Any] | None = None) -> None:
        super().__init__(message)
        self.retry_when = retry_when  # Done when the thing waited for is over, if that is known.


class ThreadBudget:
    """Counts the request threads that each upstream, cache key or limited view holds."""

    def __init__(self, threads: int) -> None:
        self.share = max(1, threads * 3 // 4)
        self._held: Counter[Hashable] = Counter()
        self.lock = threading.RLock()

    def take(self, what: Hashable) -> bool:
        with self.lock:
            if self._held[what] >= self.share:
                return False
            self._held[what] += 1
            return True

    def give_back(self, what: Hashable) -> None:
        with self.lock:
            self._held[what] -= 1
            if not self._held[what]:
                del self._held[what]


class RequestThread:
    """One request's use of the budget. It has one thread, however many of its tasks wait for a thing."""

    def __init__(self, budget: ThreadBudget) -> None:
        self.budget = budget
        self._waits: dict[Hashable, int] = {}

    def take(self, what: Hashable) -> bool:
        with self.budget.lock:
            if what not in self._waits and not self.budget.take(what):
                return False
            self._waits[what] = self._waits.get(what, 0) + 1
            return True

    def give_back(self, what: Hashable) -> None:
        with self.budget.lock:
            self._waits[what] -= 1
            if not self._waits[what]:
                del self._waits[what]
                self.budget.give_back(what)


# `inbound`'s applications set this for each request. Workers and commands have no budget.
current: ContextVar[RequestThread | None] = ContextVar("seawall_thread_budget", default=None)
_cause: ContextVar[tuple[str, str] | None] = ContextVar("seawall_thread_budget_cause", default=None)


@contextmanager
def because_of(kind: str, name: str) -> Iterator[None]:
    """Also count each `hold` inside the block against `name`. The block itself holds nothing."""
    token = _cause.set((kind, name))
    try:
        yield
    finally:
        _cause.reset(token)


def hold(kind: str, name: str, retry_when: Future[Any] | None = None) -> AbstractContextManager[None]:
    """Count this request's thread against `name` for the block, or raise `OverBudget`."""
    if (thread := current.get()) is None:
        return nullcontext()
    cause = _cause.get()
    return _hold(thread, [cause, (kind, name)] if cause else [(kind, name)], retry_when)


@contextmanager
def _hold(
    thread: RequestThread, wanted: list[tuple[str, str]], retry_when: Future[Any] | None
) -> Iterator[None]:
    taken = []
    try:
        for kind, name in wanted:
            if not thread.take((kind, name)):
                message = f"{thread.budget.share} request threads are already held by one {kind}."
                raise OverBudget(message, retry_when)
            taken.append((kind, name))
        yield
    finally:
        for what in taken:
            thread.give_back(what)
