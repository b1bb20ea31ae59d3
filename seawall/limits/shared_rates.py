"""A `Rate` that all processes share through Redis. While Redis is down, each process enforces it alone."""

import threading
import time
from contextlib import suppress
from typing import NamedTuple

from seawall.limits.rates import SLICES, Log, Rate
from seawall.redis import RedisDown, Script, redis_client

# `Rate`'s sliding window, as a hash from expiry time in milliseconds to a number of permits. Permits may be
# reserved for a later moment, so callers are served in order and ask only once. If the script is retried,
# one grant is wasted.
_RESERVE = Script(f"""
local count, period, wanted, max_wait = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local start = now + math.max(0, redis.call('PTTL', KEYS[2]))
if count == 0 then return {{start - now <= tonumber(max_wait) and wanted or 0, start - now, 0}} end
local log, ends, permits = redis.call('HGETALL', KEYS[1]), {{}}, {{}}
for i = 1, #log, 2 do
    local expiry = tonumber(log[i])
    if expiry <= now then
        redis.call('HDEL', KEYS[1], log[i])
    elseif expiry > start then
        ends[#ends + 1], permits[expiry], count = expiry, log[i + 1], count - log[i + 1]
    end
end
if count <= 0 then
    table.sort(ends)
    for _, expiry in ipairs(ends) do
        start, count = expiry, count + permits[expiry]
        if count > 0 then break end
    end
end
if start - now > tonumber(max_wait) then return {{0, start - now, 0}} end
local step = math.ceil(period / {SLICES})
local granted, expiry = math.min(count, wanted), math.ceil((start + period) / step) * step
redis.call('HINCRBY', KEYS[1], string.format('%d', expiry), granted)
redis.call('PEXPIRE', KEYS[1], string.format('%d', math.max(expiry - now, redis.call('PTTL', KEYS[1]))))
return {{granted, start - now, expiry}}
""")
_REFUND = Script("""
local permits = tonumber(redis.call('HGET', KEYS[1], ARGV[1]) or 0)
if permits > 0 then redis.call('HINCRBY', KEYS[1], ARGV[1], -1) end
""")
_HOLD = Script("""
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[1]) then redis.call('SET', KEYS[1], '', 'PX', ARGV[1]) end
""")


class Grant(NamedTuple):
    permits: int  # None are granted if the wait would be too long.
    wait: float  # Seconds until they may be used.
    slot: int = 0  # Where Redis has counted them, if it has.


class SharedRate:
    def __init__(self, name: str, rate: Rate | None) -> None:
        """Without a rate, only `hold` makes anyone wait."""
        self._name = name
        self._rate = rate
        self._log: Log = []  # The permits granted while Redis was down.
        self._held_until = 0.0
        self._lock = threading.Lock()

    def reserve(self, wanted: int = 1, max_wait: float = 0) -> Grant:
        count, period = (self._rate.count, self._rate.period) if self._rate else (0, 0)
        arguments = [count, round(period * 1000), wanted, int(max_wait * 1000)]
        try:
            permits, wait, slot = redis_client().run(_RESERVE, self._keys(), arguments)
        except RedisDown:
            return self._reserve_alone(max_wait)
        return Grant(permits, wait / 1000, slot)

    def refund(self, grant: Grant) -> None:
        """Give back a permit that was not used. One that was granted while Redis was down stays counted."""
        if grant.slot:
            with suppress(RedisDown):
                redis_client().run(_REFUND, self._keys()[:1], [grant.slot])

    def hold(self, seconds: float) -> None:
        """Grant nothing for this long."""
        self._held_until = max(self._held_until, time.monotonic() + seconds)
        with suppress(RedisDown):
            redis_client().run(_HOLD, self._keys()[1:], [max(1, round(seconds * 1000))])

    def is_held(self) -> bool:
        try:
            return bool(redis_client().call(lambda client: client.exists(self._keys()[1])))
        except RedisDown:
            return time.monotonic() < self._held_until

    def release(self) -> None:
        """End a hold."""
        self._held_until = 0
        with suppress(RedisDown):
            redis_client().call(lambda client: client.delete(self._keys()[1]))

    def _keys(self) -> list[str]:
        key = redis_client().prefix + self._name
        return [key, f"{key}:hold"]

    def _reserve_alone(self, max_wait: float) -> Grant:
        with self._lock:
            now = time.monotonic()
            start = max(now, self._held_until)
            if self._rate:
                start = self._rate.opens_at(self._log, start)
            if start - now > max_wait:
                return Grant(0, start - now)
            if self._rate:
                self._log = self._rate.added(self._log, now, at=start)
            return Grant(1, start - now)
