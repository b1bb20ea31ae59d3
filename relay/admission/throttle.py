"""Limits each caller's request rate to an upstream, across all processes.

A process takes permits from Redis, in batches if the rate is high, so that most requests need no round trip.
While Redis is down, each process enforces the rate on its own.
"""

import threading
import time
from dataclasses import dataclass, field

from relay.admission.access import Access
from relay.errors import TooManyRequests
from seawall.limits.rates import Rate
from seawall.limits.shared_rates import SharedRate
from seawall.processes.state import per_process

MAX_BUCKETS = 10_000
MAX_BATCH_SIZE = 5000  # Batches are large because all of a caller's requests wait while one is fetched.


@dataclass
class _Bucket:
    rate: Rate
    shared: SharedRate
    permits: int = 0
    good_until: float = 0
    blocked_until: float = 0
    refilling: threading.Lock = field(default_factory=threading.Lock)


class Throttle:
    def __init__(self) -> None:
        self._buckets: dict[str, _Bucket] = {}
        self._lock = threading.Lock()

    def try_acquire(self, access: Access) -> bool:
        """Spend a permit that this process already has. It never blocks."""
        if access.rate is None:
            return True
        bucket = self._buckets.get(_name(access))
        return bucket is not None and self._spend(bucket)

    def admit(self, access: Access) -> None:
        if (text := access.rate) is None:
            return
        bucket = self._bucket(_name(access), text)
        if self._spend(bucket):
            return
        with bucket.refilling:  # Otherwise every thread that found no permit would take a batch.
            if self._spend(bucket):
                return
            if time.monotonic() < bucket.blocked_until or not self._refill(bucket):
                raise TooManyRequests(text, bucket.blocked_until - time.monotonic())

    def _spend(self, bucket: _Bucket) -> bool:
        with self._lock:
            if not bucket.permits or time.monotonic() >= bucket.good_until:
                return False
            bucket.permits -= 1
            return True

    def _refill(self, bucket: _Bucket) -> bool:
        """Fetch a batch of permits, and return whether the current request got one."""
        now = time.monotonic()
        grant = bucket.shared.reserve(max(1, min(bucket.rate.count // 100, MAX_BATCH_SIZE)))
        with self._lock:
            bucket.permits, bucket.good_until = max(0, grant.permits - 1), now + bucket.rate.period
            bucket.blocked_until = now + grant.wait
        return bool(grant.permits)

    def _bucket(self, name: str, text: str) -> _Bucket:
        with self._lock:
            if name not in self._buckets:
                if len(self._buckets) >= MAX_BUCKETS:
                    del self._buckets[next(iter(self._buckets))]
                rate = Rate.read(text)
                self._buckets[name] = _Bucket(rate, SharedRate(f"relay:rate:{name}", rate))
            return self._buckets[name]


def _name(access: Access) -> str:
    return f"{access.route.name}:{access.user.user_id}:{access.rate}"


throttle = per_process(Throttle)
