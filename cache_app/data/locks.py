"""The django-redis lock that lets one process load a key, and the thread that renews such locks."""

import secrets
import threading
import time
from contextlib import suppress

from redis.exceptions import LockError

from cache_app.data.keys import to_wire
from cache_app.data.shared import Shared
from cache_app.data.single_flight import Flight, Flights
from seawall.processes.state import start_thread
from seawall.redis import RedisDown

TOKEN_LENGTH = 24
# A waiting process polls this often, in case the release message is lost or the holder has died.
POLL_EVERY = 0.1


class ClusterLock:
    def __init__(self, renewer: "LockRenewer", flight: Flight) -> None:
        self.flight = flight
        self.token = renewer.token_prefix + secrets.token_hex(TOKEN_LENGTH // 4).encode()
        self.held = False
        self.lapsed = False  # The lease ran out at some point, so another process may have held the lock.
        self.release_with: tuple[bytes, float] = b"", 0  # For the renewer's call of `release`.
        self._renewer = renewer
        self._redis = renewer.shared.backplane.redis
        self._name = to_wire(flight.key).decode()
        self._prefix = renewer.shared.backplane.prefix.decode()
        self._renew_at = 0.0

    def acquire(self) -> bool:
        """Never blocks, because queued waiters would each take the lock after the value was stored."""
        self.held = self._redis.call(lambda _: self._take())
        if self.held:
            self._renew_at = time.monotonic() + self._renewer.lease / 3
            self._renewer.keep(self)
        return self.held

    def release(self, outcome: bytes = b"", pause: float = 0) -> None:
        if self.stop_renewing():
            with suppress(RedisDown):  # The lease runs out by itself.
                self._renewer.shared.release(self.flight.key, self.token, outcome, pause)

    def stop_renewing(self) -> bool:
        """Stop renewing the lock, which the caller is about to release. False if it was not held."""
        held, self.held = self.held, False
        self._renewer.drop(self)
        return held

    def wake(self) -> None:
        self._renewer.woken.set()

    def maintain(self, flights: Flights) -> None:
        if self.flight.abandoned and not self._has_remote_waiters():
            flights.cancel_if_abandoned(self.flight)
        if self.flight.superseded:
            self.release(*self.release_with)
        elif time.monotonic() >= self._renew_at:
            with suppress(RedisDown):
                self._redis.call(lambda _: self._renew())
                self._renew_at = time.monotonic() + self._renewer.lease / 3

    def _take(self) -> bool:
        self._lock = self._redis.lock(f"{self._prefix}l:{self._name}", self._renewer.lease)
        return bool(self._lock.acquire(blocking=False, token=self.token.decode()))

    def _renew(self) -> None:
        try:
            self._lock.reacquire()
        except LockError:  # It ran out, or was evicted or wiped. Take it back unless another has.
            self.lapsed = True
            if self.held:
                self._take()

    def _has_remote_waiters(self) -> bool:
        try:
            return bool(self._redis.call(lambda client: client.exists(f"{self._prefix}w:{self._name}")))
        except RedisDown:
            return False


class LockRenewer:
    """Renews the locks of running loads, so that a lease can be short however long a load is."""

    def __init__(self, shared: Shared, flights: Flights, lease: float) -> None:
        self.shared = shared
        self.lease = lease
        self.token_prefix = secrets.token_hex(TOKEN_LENGTH // 4).encode()  # Identifies this process.
        self.woken = threading.Event()
        self._flights = flights
        self._locks: set[ClusterLock] = set()
        self._lock = threading.Lock()
        self._started = False

    def keep(self, lock: ClusterLock) -> None:
        with self._lock:
            if not self._locks:
                self.woken.set()
            self._locks.add(lock)
            if not self._started:
                self._started = True
                start_thread("cache-locks", self._run)

    def drop(self, lock: ClusterLock) -> None:
        with self._lock:
            self._locks.discard(lock)

    def _run(self) -> None:
        while not self.shared.backplane.redis.closed.is_set():
            self.woken.clear()
            with self._lock:
                locks = list(self._locks)
            for lock in locks:
                lock.maintain(self._flights)
            self.woken.wait(min(POLL_EVERY, self.lease / 6) if locks else 5)
