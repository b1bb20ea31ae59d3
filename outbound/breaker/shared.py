"""What the processes know of a circuit together: one hash in Redis, changed only by this script."""

import secrets
from enum import StrEnum
from typing import NamedTuple

from outbound.breaker.window import BUCKETS, Counts
from outbound.config import BreakerConfig
from seawall.redis import Script, pubsub, redis_client

TOPIC = "outbound.circuit"
NOTHING = Counts()


class Action(StrEnum):
    COUNT = "count"
    OPEN = "open"
    CLOSE = "close"
    PROBE = "probe"  # Ask to be the one process that probes.
    UNPROBE = "unprobe"
    RESET = "reset"


class View(NamedTuple):
    epoch: bytes  # Changes whenever the circuit opens or closes. Empty if Redis knows of neither.
    open: bool
    wait: float  # Until a probe may be tried.
    counts: Counts
    granted: bool


# A change or a count from a process that has missed the latest change is dropped: it is about the past.
_SCRIPT = Script(
    f"""
local key, action, known, nonce = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local calls, failures, width, open_for, lease = unpack(ARGV, 4, 8)
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local epoch = redis.call('HGET', key, 'epoch') or ''
local current, granted = epoch == known or epoch == '', 0
local bucket = math.floor(now / width)

local function free_at()
  local times = redis.call('HMGET', key, 'open_until', 'probe_until')
  return math.max(tonumber(times[1]) or 0, tonumber(times[2]) or 0)
end

if action == 'reset' or (current and (action == 'open' or action == 'close')) then
  epoch = nonce
  redis.call('DEL', key)
  redis.call('HSET', key, 'epoch', epoch)
  if action == 'open' then redis.call('HSET', key, 'open_until', now + open_for) end
  redis.call('PUBLISH', ARGV[9], ARGV[10])
elseif current and action == 'probe' and now >= free_at() then
  redis.call('HSET', key, 'probe_until', now + lease)
  granted = 1
elseif current and action == 'unprobe' then
  redis.call('HDEL', key, 'probe_until')
elseif current and calls ~= '0' then
  redis.call('HINCRBY', key, 'c' .. bucket, calls)
  redis.call('HINCRBY', key, 'f' .. bucket, failures)
end

local totals, fields = {{c = 0, f = 0}}, redis.call('HGETALL', key)
for i = 1, #fields, 2 do
  local kind, number = string.match(fields[i], '^([cf])(%d+)$')
  if kind and math.abs(bucket - number) >= {BUCKETS} then
    redis.call('HDEL', key, fields[i])
  elseif kind then
    totals[kind] = totals[kind] + fields[i + 1]
  end
end
redis.call('PEXPIRE', key, math.ceil({BUCKETS} * width + open_for + lease) + 600000)
local is_open = redis.call('HEXISTS', key, 'open_until')
return {{epoch, is_open, math.max(0, free_at() - now), totals.c, totals.f, granted}}
"""
)


def key_of(name: str) -> str:
    return f"{redis_client().prefix}circuit:1:{name}"


def exchange(
    name: str,
    config: BreakerConfig,
    action: Action = Action.COUNT,
    known: bytes = b"",
    counts: Counts = NOTHING,
    lease: float = 0,
) -> View:
    """Act on the circuit `name` and see where it stands. Raises `RedisDown`."""
    times = (max(1, round(1000 * length)) for length in (config.window / BUCKETS, config.open_for, lease))
    arguments = (
        action.value,
        known,
        secrets.token_hex(8),
        *counts,
        *times,
        pubsub().channel,
        f"{TOPIC} {name}",
    )
    epoch, is_open, wait, calls, failures, granted = redis_client().run(_SCRIPT, [key_of(name)], arguments)
    return View(epoch, bool(is_open), wait / 1000, Counts(calls, failures), bool(granted))
