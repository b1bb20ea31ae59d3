"""Lets a loader finish once it has written to a database or another system.

A shared load (a flight) is cancelled when its last waiter leaves, which could stop it between two writes.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cache_app.data.single_flight import Flight, Flights
from seawall import cancellation
from seawall.cancellation.scopes import Watch
from seawall.sql import commits


class _Rejoining:
    """Listens for the loader's first write, and then counts the leader's request as a waiter again.

    A write withdraws the request's cancellation, so the request wants the value even if it had left.
    """

    def __init__(self, request: commits.WriteListener, flights: Flights, flight: Flight) -> None:
        self.wrote = False
        self.outer_transactions = request.outer_transactions
        self._request, self._flights, self._flight = request, flights, flight
        # The request can still leave, because a deadline that the view has set itself stays in force.
        self._leaving = Watch(lambda: flights.leave(flight))
        self._lock = threading.Lock()

    def writing(self) -> None:
        if not self._request.wrote:
            self._request.writing()

    def committing(self) -> None:
        cancellation.check()
        self._rejoin(is_committed=False)

    def committed(self) -> None:
        self._rejoin(is_committed=True)

    def close(self) -> None:
        with self._lock:
            self.wrote = True
            self._leaving.__exit__()

    def _rejoin(self, *, is_committed: bool) -> None:
        with self._lock:
            if self.wrote:
                return
            self._flights.rejoin(self._flight)
            try:
                if not self._request.wrote:
                    (self._request.committed if is_committed else self._request.committing)()
            except BaseException:
                self._flights.leave(self._flight)
                raise
            self.wrote = True
            self._leaving.__enter__()


@contextmanager
def finishing_after_a_write(flights: Flights, flight: Flight) -> Iterator[None]:
    """Enter this while the leader's own cancellation scope is current, before entering the flight's."""
    if (request := commits.waiting_listener()) is None:
        yield
        return
    listener = _Rejoining(request, flights, flight)
    try:
        with commits.reporting_to(listener):
            yield
    finally:
        listener.close()
