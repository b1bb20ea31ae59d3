"""The django-redis lock that makes one process the loader of a key, and the thread that tends it."""

import secrets
import threading
import time
from contextlib import suppress

from redis.exceptions import LockError

from cache_app.data.names import to_wire
from cache_app.data.shared import Shared
from cache_app.data.single_flight import Flight, Flights
from seawall.processes.state import start_thread
from seawall.redis import RedisDown

TOKEN_LENGTH = 24
# A waiting process asks this often, in case the news of a release is lost or the holder has died.
POLL_EVERY = 0.1


class ClusterLock:
    def __init__(self, keeper: "LockKeeper", flight: Flight) -> None:
        self.flight = flight
        self.token = keeper.signature + secrets.token_hex(TOKEN_LENGTH // 4).encode()
        self.held = False
        self.lapsed = False  # Another may have held it in between, even if it is ours again.
        self.parting: tuple[bytes, float] = b"", 0  # The arguments of a release by the keeper.
        self._keeper = keeper
        self._link = keeper.shared.backplane.link
        self._name = to_wire(flight.key).decode()
        self._prefix = keeper.shared.backplane.prefix.decode()
        self._renew_at = 0.0

    def acquire(self) -> bool:
        """Never blocks: those who queue for a lock each take it in turn, long after the value is there."""
        self.held = self._link.call(lambda _: self._take())
        if self.held:
            self._renew_at = time.monotonic() + self._keeper.lease / 3
            self._keeper.keep(self)
        return self.held

    def release(self, outcome: bytes = b"", pause: float = 0) -> None:
        if self.hand_over():
            with suppress(RedisDown):  # The lease runs out by itself.
                self._keeper.shared.release(self.flight.key, self.token, outcome, pause)

    def hand_over(self) -> bool:
        """Stop tending the lock, as the caller is about to release it. False if it was not held."""
        held, self.held = self.held, False
        self._keeper.drop(self)
        return held

    def poke(self) -> None:
        self._keeper.poked.set()

    def tend(self, flights: Flights) -> None:
        if self.flight.deserted and not self._wanted_elsewhere():
            flights.cancel_if_deserted(self.flight)
        if self.flight.superseded:
            self.release(*self.parting)
        elif time.monotonic() >= self._renew_at:
            with suppress(RedisDown):
                self._link.call(lambda _: self._renew())
                self._renew_at = time.monotonic() + self._keeper.lease / 3

    def _take(self) -> bool:
        self._lock = self._link.lock(f"{self._prefix}l:{self._name}", self._keeper.lease)
        return bool(self._lock.acquire(blocking=False, token=self.token.decode()))

    def _renew(self) -> None:
        try:
            self._lock.reacquire()
        except LockError:  # It ran out, or was evicted or wiped. Take it back unless another has.
            self.lapsed = True
            if self.held:
                self._take()

    def _wanted_elsewhere(self) -> bool:
        try:
            return bool(self._link.call(lambda client: client.exists(f"{self._prefix}w:{self._name}")))
        except RedisDown:
            return False


class LockKeeper:
    """Renews the locks of running loads, so that a lease can be short however long a load is."""

    def __init__(self, shared: Shared, flights: Flights, lease: float) -> None:
        self.shared = shared
        self.lease = lease
        self.signature = secrets.token_hex(TOKEN_LENGTH // 4).encode()  # Starts this process's tokens.
        self.poked = threading.Event()
        self._flights = flights
        self._locks: set[ClusterLock] = set()
        self._lock = threading.Lock()
        self._started = False

    def keep(self, lock: ClusterLock) -> None:
        with self._lock:
            if not self._locks:
                self.poked.set()
            self._locks.add(lock)
            if not self._started:
                self._started = True
                start_thread("cache-locks", self._run)

    def drop(self, lock: ClusterLock) -> None:
        with self._lock:
            self._locks.discard(lock)

    def _run(self) -> None:
        while not self.shared.backplane.link.closed.is_set():
            self.poked.clear()
            with self._lock:
                locks = list(self._locks)
            for lock in locks:
                lock.tend(self._flights)
            self.poked.wait(min(POLL_EVERY, self.lease / 6) if locks else 5)
