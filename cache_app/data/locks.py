"""The django-redis lock that lets one process load a key, and the thread that renews such locks."""

import threading
import time
from contextlib import suppress

from redis.exceptions import LockError

from cache_app.data.keys import to_wire
from cache_app.data.shared import LockAttempt, Shared
from cache_app.data.single_flight import Flight, Flights
from seawall.cancellation.io_modes import SYNC, IOMode
from seawall.processes.state import start_thread
from seawall.redis import RedisDown

TOKEN_LENGTH = 24
# A waiting process polls this often, in case the release message is lost or the holder has died.
POLL_EVERY = 0.1


class ClusterLock:
    def __init__(self, renewer: "LockRenewer", flight: Flight) -> None:
        self.flight = flight
        self.token = renewer.token_prefix + renewer.shared.unique(TOKEN_LENGTH // 2)
        self.held = False
        self.in_doubt = False  # A script that takes or releases the lock has not been answered.
        self.lapsed = False  # The lease ran out at some point, so another process may have held the lock.
        # The outcome and the pause that the renewer thread passes to `release`.
        self.release_with: tuple[bytes, float] = b"", 0
        self._renewer = renewer
        self._redis = renewer.shared.backplane.redis
        self._renew_at = 0.0

    async def begin(self, mode: IOMode, take: bool) -> LockAttempt:
        """Read the key's state and, with `take`, take the lock if it is free. This never waits for it."""
        renewer = self._renewer
        self.in_doubt, self._renew_at = take, time.monotonic() + renewer.lease / 3
        lease = renewer.lease if take else 0
        seen = await renewer.shared.begin(self.flight.key, self.token, 3 * POLL_EVERY, lease, mode)
        self.held, self.in_doubt = seen.holder == self.token, False
        if self.held:
            renewer.keep(self)
        return seen

    async def release(self, mode: IOMode, outcome: bytes = b"", pause: float = 0) -> None:
        self.stop_renewing()
        if self.in_doubt:
            with suppress(RedisDown):  # The lease runs out by itself.
                await self._renewer.shared.release(self.flight.key, self.token, outcome, pause, mode)
            self.in_doubt = False

    def release_later(self) -> None:
        """Have the renewer thread release the lock, if Redis has granted it or still may."""
        if self.held or self.in_doubt:
            self._renewer.keep(self)
            self.wake()

    def stop_renewing(self) -> None:
        """Stop renewing the lock, which the caller is about to release."""
        if self.held:
            self.in_doubt, self.held = True, False
        self._renewer.drop(self)

    def wake(self) -> None:
        self._renewer.woken.set()

    def maintain(self, flights: Flights) -> None:
        if self.flight.abandoned and not self._has_remote_waiters():
            flights.cancel_if_abandoned(self.flight)
        if self.flight.superseded:
            SYNC.run(self.release(SYNC, *self.release_with))
        elif time.monotonic() >= self._renew_at:
            with suppress(RedisDown):
                self._redis.call(lambda _: self._renew())
                self._renew_at = time.monotonic() + self._renewer.lease / 3

    def _key(self, kind: bytes) -> str:
        return (self._renewer.shared.backplane.prefix + kind + to_wire(self.flight.key)).decode()

    def _renew(self) -> None:
        lock = self._redis.lock(self._key(b"l:"), self._renewer.lease)
        lock.local.token = self.token  # A script took it, in the same round trip as it read the entry.
        try:
            lock.reacquire()
        except LockError:  # The lock expired, or Redis lost it. Take it again unless another process has.
            self.lapsed = True
            if self.held:
                lock.acquire(blocking=False, token=self.token.decode())

    def _has_remote_waiters(self) -> bool:
        try:
            return bool(self._redis.call(lambda client: client.exists(self._key(b"w:"))))
        except RedisDown:
            return False


class LockRenewer:
    """Renews the locks of running loads, so that a lease can be short however long a load is."""

    def __init__(self, shared: Shared, flights: Flights, lease: float) -> None:
        self.shared = shared
        self.lease = lease
        self.token_prefix = shared.unique(TOKEN_LENGTH // 2)  # Identifies this process.
        self.woken = threading.Event()
        self._flights = flights
        self._locks: set[ClusterLock] = set()
        self._lock = threading.Lock()
        self._started = False
        self._resting = False
        self._kept_any = False

    def keep(self, lock: ClusterLock) -> None:
        with self._lock:
            if self._resting:
                self.woken.set()
            self._resting, self._kept_any = False, True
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
                # The thread sleeps long only after a round in which no lock was held. Otherwise every short
                # load would have to wake it.
                resting = self._resting = not (locks or self._kept_any)
                self._kept_any = False
            for lock in locks:
                lock.maintain(self._flights)
            self.woken.wait(5 if resting else min(POLL_EVERY, self.lease / 6))
