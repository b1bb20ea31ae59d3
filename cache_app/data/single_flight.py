"""The loads under way in this process, and who is waiting for each."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from cache_app.data.entry import Found
from cache_app.data.io_modes import LoopAffinity
from cache_app.data.keys import EVERYTHING, INVALIDATE, Change, from_wire
from seawall.cancellation.scopes import Scope
from seawall.errors import Reason


class FlightLock(Protocol):
    held: bool

    def wake(self) -> None: ...


@dataclass(frozen=True)
class Loaded:
    found: Found
    version: int  # The version of process memory from before the value was read or loaded.
    current_at: float  # No process had changed its key or its tags by this time.
    shares: bool = True
    # The key or a tag has changed since `current_at`, so later callers must not use the value.
    outdated: bool = False


@dataclass(frozen=True)
class Failed:
    error: BaseException
    shares: bool = True
    tags: frozenset[str] = frozenset()  # The tags of the cached values that the loader had used.


# None means that the load was dropped, and that whoever still wants the value should start another.
Outcome: TypeAlias = Loaded | Failed | None


class Flight:
    """One load and its waiters."""

    def __init__(self, key: str, tags: frozenset[str], cold: bool, affinity: LoopAffinity | None) -> None:
        self.key = key
        self.affinity = affinity
        self.tags = tags
        self.cold = cold  # The cache had no entry, so callers who join need not read Redis.
        self.scope = Scope()  # The load's own cancellation, not that of the caller who began it.
        self.outcome: Future[Outcome] = Future()
        self.own: Outcome = None  # The leader's outcome, even if the waiters timed out first.
        self.waiters = 0
        self.cancelling = threading.RLock()  # Held from finding no waiters until the load is cancelled.
        self.background = False  # A refresh goes on with nobody waiting.
        self.lock: FlightLock | None = None
        self.superseded = False
        self.releases = 0  # How often another process has let go of the key's lock.
        self.released: Future[None] | None = None  # Done at the next release, while the leader waits for one.

    @property
    def abandoned(self) -> bool:
        return not (self.waiters or self.background)

    def settle(self, outcome: Outcome) -> None:
        with suppress(InvalidStateError):  # A timeout settled it first.
            self.outcome.set_result(outcome)


class Flights:
    def __init__(self) -> None:
        self._by_key: dict[str, Flight] = {}
        self._lock = threading.Lock()

    def is_cold(self, key: str) -> bool:
        flight = self._by_key.get(key)
        return flight is not None and flight.cold

    def join(
        self, key: str, tags: frozenset[str], cold: bool, affinity: LoopAffinity | None
    ) -> tuple[Flight, bool]:
        """The key's flight, with one more waiter, and whether it is new and so this caller's to lead."""
        with self._lock:
            flight = self._by_key.get(key)
            new = flight is None
            if flight is None:
                flight = self._by_key[key] = Flight(key, tags, cold, affinity)
            flight.waiters += 1
            return flight, new

    def leave(self, flight: Flight) -> None:
        with self._lock:
            flight.waiters -= 1
        if flight.abandoned and not flight.outcome.done():
            if (lock := flight.lock) is not None and lock.held:
                lock.wake()  # Other processes may be waiting, which only Redis can tell.
            else:
                self.cancel_if_abandoned(flight)

    def cancel_if_abandoned(self, flight: Flight) -> None:
        with flight.cancelling:
            with self._lock:
                if not flight.abandoned:
                    return
                self._remove(flight)
            flight.scope.cancel(Reason.ABANDONED)

    def rejoin(self, flight: Flight) -> None:
        """Add a waiter, and take the cancellation back if the last one had left."""
        with flight.cancelling:
            with self._lock:
                flight.waiters += 1
            if flight.scope.reason is Reason.ABANDONED:
                flight.scope.uncancel()

    def end(self, flight: Flight, outcome: Outcome) -> None:
        with self._lock:
            self._remove(flight)
        flight.settle(outcome)

    def supersede(self, flight: Flight) -> None:
        """Let the next caller, here or elsewhere, start a load of its own instead of waiting for this."""
        with self._lock:
            self._remove(flight)
        flight.superseded = True
        if (lock := flight.lock) is not None:
            lock.wake()

    def apply(self, change: Change) -> None:
        with self._lock:
            if change.kind != INVALIDATE:
                touched = [self._by_key[change.name]] if change.name in self._by_key else []
            else:
                everything = change.name == EVERYTHING
                touched = [f for f in self._by_key.values() if everything or change.name in f.tags]
        for flight in touched:
            self.supersede(flight)

    def on_release(self, payload: bytes) -> None:
        if flight := self._by_key.get(from_wire(payload)):
            # Count first, because the leader sets `released` and then checks this count.
            flight.releases += 1
            if (released := flight.released) and not released.done():
                released.set_result(None)

    def _remove(self, flight: Flight) -> None:
        if self._by_key.get(flight.key) is flight:
            del self._by_key[flight.key]
