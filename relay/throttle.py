"""Limits each caller's request rate to an upstream, across all processes.

A process takes permits from Redis, in batches if the rate is high, so that most requests need no round trip.
While Redis is down, each process enforces the rate on its own.
"""

import threading
import time
from dataclasses import dataclass, field
from functools import lru_cache

from relay.access import Access
from relay.errors import TooManyRequests
from seawall.limits.rates import SLICES, Log, Rate
from seawall.processes.state import per_process
from seawall.redis import RedisDown, Script, redis_client

MAX_BUCKETS = 10_000
MAX_BATCH_SIZE = 200

# `Rate`'s sliding window, as a hash from expiry time in milliseconds to a number of permits. It returns the
# permits granted and the milliseconds until there are more. If it is retried, one batch is wasted.
_TAKE = Script("""
local count, period, wanted = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local log, opens = redis.call('HGETALL', KEYS[1]), now + period
for i = 1, #log, 2 do
    if tonumber(log[i]) <= now then
        redis.call('HDEL', KEYS[1], log[i])
    else
        count, opens = count - log[i + 1], math.min(opens, tonumber(log[i]))
    end
end
if count <= 0 then return {0, opens - now} end
local step = math.ceil(period / ARGV[4])
local granted, ends = math.min(count, wanted), math.ceil((now + period) / step) * step
redis.call('HINCRBY', KEYS[1], string.format('%d', ends), granted)
redis.call('PEXPIRE', KEYS[1], string.format('%d', ends - now))
return {granted, 0}
""")

_rate = lru_cache(maxsize=1024)(Rate.read)


@dataclass
class _Bucket:
    permits: int = 0
    good_until: float = 0
    blocked_until: float = 0
    log: Log = field(default_factory=list)  # The requests admitted while Redis was down.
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
        bucket = self._bucket(_name(access))
        if self._spend(bucket):
            return
        with bucket.refilling:  # Otherwise every thread that found no permit would take a batch.
            if self._spend(bucket):
                return
            if time.monotonic() < bucket.blocked_until or not self._refill(
                bucket, _name(access), _rate(text)
            ):
                raise TooManyRequests(text, bucket.blocked_until - time.monotonic())

    def _spend(self, bucket: _Bucket) -> bool:
        with self._lock:
            if not bucket.permits or time.monotonic() >= bucket.good_until:
                return False
            bucket.permits -= 1
            return True

    def _refill(self, bucket: _Bucket, name: str, rate: Rate) -> bool:
        """Fetch a batch of permits, and return whether the current request got one."""
        now = time.monotonic()
        wanted = max(1, min(rate.count // 100, MAX_BATCH_SIZE))
        arguments = [rate.count, round(rate.period * 1000), wanted, SLICES]
        redis = redis_client()
        try:
            granted, wait = redis.run(_TAKE, [f"{redis.prefix}relay:rate:{name}"], arguments)
        except RedisDown:
            if rate.room(bucket.log, now) > 0:
                bucket.log = rate.added(bucket.log, now)
                return True
            bucket.blocked_until = rate.opens_at(bucket.log, now)
            return False
        with self._lock:
            bucket.permits, bucket.good_until = max(0, granted - 1), now + rate.period
            bucket.blocked_until = now + wait / 1000
        return bool(granted)

    def _bucket(self, name: str) -> _Bucket:
        with self._lock:
            if name not in self._buckets:
                if len(self._buckets) >= MAX_BUCKETS:
                    del self._buckets[next(iter(self._buckets))]
                self._buckets[name] = _Bucket()
            return self._buckets[name]


def _name(access: Access) -> str:
    return f"{access.route.name}:{access.user.user_id}:{access.rate}"


throttle = per_process(Throttle)
