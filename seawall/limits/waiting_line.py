"""The order in which waiters are served: first come, first served, unless callers are giving up."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import Generic, Protocol, TypeVar

from seawall.limits.patience import Patience


class Waiter(Protocol):
    since: float

    @property
    def has_left(self) -> bool:
        """Its caller has gone, but it is not cancelled for that."""


W = TypeVar("W", bound=Waiter)


class WaitingLine(Generic[W]):
    """In a long line of callers who give up, each would start too late to finish. So the newest goes first.

    The oldest waiter is never sent away as late. Either it gives up, which keeps the estimate of patience
    current, or it proves more patient than the others and is served next. One whose caller has left, as a
    write's may, is still to be done, but after the others. The owner does the locking.
    """

    def __init__(self, patience: Patience) -> None:
        self.patience = patience
        self._waiters: OrderedDict[W, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._waiters)

    @property
    def oldest(self) -> W:
        return next(iter(self._waiters))

    def add(self, waiter: W) -> None:
        self._waiters[waiter] = None

    def remove(self, waiter: W) -> bool:
        return self._waiters.pop(waiter, True) is None

    def pop_next(self, now: float) -> W:
        waiter = self.oldest
        if self.is_newest_first(now) and (first := next(_present(self._waiters), None)):
            is_patient = self.patience.note_still_here(now, now - first.since)
            waiter = first if is_patient else next(_present(reversed(self._waiters)), first)
        del self._waiters[waiter]
        return waiter

    def pop_late(self, now: float) -> list[W]:
        """Take out the waiters that can no longer succeed."""
        patience = self.patience
        if not (self._waiters and patience.is_known(now)):
            return []
        present = _present(self._waiters)
        if first := next(present, None):
            patience.note_still_here(now, now - first.since)
        if not patience.is_universal(now):
            return []
        late = list(takewhile(lambda waiter: patience.is_late(now - waiter.since), present))
        for waiter in late:
            del self._waiters[waiter]
        return late

    def pop_for_room(self, now: float) -> W:
        """Take out the waiter that would be served last."""
        if not self.is_newest_first(now):
            return self._waiters.popitem()[0]
        *_, waiter = islice(self._waiters, 1 if self.oldest.has_left else 2)
        del self._waiters[waiter]
        return waiter

    def is_newest_first(self, now: float) -> bool:
        patience = self.patience
        return patience.is_known(now) and bool(self._waiters) and patience.is_at_risk(now - self.oldest.since)


def _present(waiters: Iterable[W]) -> Iterator[W]:
    return (waiter for waiter in waiters if not waiter.has_left)
