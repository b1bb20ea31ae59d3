"""Each caller's request rate to an upstream, counted over all processes.

A process takes permits from Redis, several at a time if the rate is high, so that most requests make no
trip. Without Redis it holds each caller to the rate by itself.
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

MAX_ACCOUNTS = 10_000
MAX_BATCH_SIZE = 200

# `Rate`'s sliding window, as a hash from the millisecond until which permits count to how many do.
# Run twice, it loses one batch. Gives the permits granted, and the milliseconds until there are more.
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
class _Account:
    permits: int = 0
    good_until: float = 0
    shut_until: float = 0
    log: Log = field(default_factory=list)  # Of what was admitted without Redis.
    refilling: threading.Lock = field(default_factory=threading.Lock)


class Throttle:
    def __init__(self) -> None:
        self._accounts: dict[str, _Account] = {}
        self._lock = threading.Lock()

    def try_at_once(self, access: Access) -> bool:
        """Spend a permit that this process already has. It never blocks."""
        if access.rate is None:
            return True
        account = self._accounts.get(_name(access))
        return account is not None and self._spend(account)

    def admit(self, access: Access) -> None:
        if (text := access.rate) is None:
            return
        account = self._account(_name(access))
        if self._spend(account):
            return
        with account.refilling:  # Or each thread that finds it empty would take a batch.
            if self._spend(account):
                return
            if time.monotonic() < account.shut_until or not self._refill(account, _name(access), _rate(text)):
                raise TooManyRequests(text, account.shut_until - time.monotonic())

    def _spend(self, account: _Account) -> bool:
        with self._lock:
            if not account.permits or time.monotonic() >= account.good_until:
                return False
            account.permits -= 1
            return True

    def _refill(self, account: _Account, name: str, rate: Rate) -> bool:
        """Whether there is a permit for the request that asks."""
        now = time.monotonic()
        wanted = max(1, min(rate.count // 100, MAX_BATCH_SIZE))
        arguments = [rate.count, round(rate.period * 1000), wanted, SLICES]
        try:
            granted, wait = redis_client().run(
                _TAKE, [f"{redis_client().prefix}relay:rate:{name}"], arguments
            )
        except RedisDown:
            if rate.room(account.log, now) > 0:
                account.log = rate.added(account.log, now)
                return True
            account.shut_until = rate.opens_at(account.log, now)
            return False
        with self._lock:
            account.permits, account.good_until = max(0, granted - 1), now + rate.period
            account.shut_until = now + wait / 1000
        return bool(granted)

    def _account(self, name: str) -> _Account:
        with self._lock:
            if name not in self._accounts:
                if len(self._accounts) >= MAX_ACCOUNTS:
                    del self._accounts[next(iter(self._accounts))]
                self._accounts[name] = _Account()
            return self._accounts[name]


def _name(access: Access) -> str:
    return f"{access.route.name}:{access.user.user_id}:{access.rate}"


throttle = per_process(Throttle)
