"""Keeps a loader that has written for its request from being cancelled between its writes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cache_app.data.single_flight import Flight, Flights
from seawall import cancellation
from seawall.cancellation.scopes import Watch
from seawall.sql import commits


class _Rejoining:
    """A write takes back a request's cancellation, so a leader that had left counts as a waiter again."""

    def __init__(self, request: commits.WriteListener, flights: Flights, flight: Flight) -> None:
        self.wrote = False
        self.outer_transactions = request.outer_transactions
        self._request, self._flights, self._flight = request, flights, flight
        self._leaving = Watch(lambda: flights.leave(flight))  # A deadline of the view's own stays in force.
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
    """Enter this under the leader's own cancellation, before that of the flight."""
    if (request := commits.waiting_listener()) is None:
        yield
        return
    listener = _Rejoining(request, flights, flight)
    try:
        with commits.reporting_to(listener):
            yield
    finally:
        listener.close()
