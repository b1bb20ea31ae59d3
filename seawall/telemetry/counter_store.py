"""Stores the counts of all processes in Redis, as running totals and as recent time buckets."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from redis import Redis

from seawall.redis import RedisClient
from seawall.telemetry import series

MAX_SERIES = 20_000  # The most series in one Redis hash. Further ones are counted in `counters.dropped`.


@dataclass(frozen=True)
class Span:
    name: str
    step: int  # Seconds.
    steps: int

    def starts(self, now: float) -> range:
        """When each step began, oldest first. The last one is still running."""
        latest = int(now) // self.step * self.step
        return range(latest - (self.steps - 1) * self.step, latest + 1, self.step)


MINUTES = Span("minutes", 10, 60)
HOUR = Span("hour", 60, 60)
DAY = Span("day", 1800, 48)
SPANS = (MINUTES, HOUR, DAY)

# A write that timed out may have landed, so each batch has a number and none is added twice.
_ADD = """
local number, most, lifetimes, counts = unpack(cjson.decode(ARGV[1]))
if tonumber(redis.call('GET', KEYS[1]) or 0) >= number then return end
redis.call('SET', KEYS[1], number, 'EX', 3600)
for k = 2, #KEYS do
    local roomy = redis.call('HLEN', KEYS[k]) + #counts <= most
    for _, each in ipairs(counts) do
        local name = each[k == 2 and 1 or 2]
        if roomy or redis.call('HLEN', KEYS[k]) < most or redis.call('HEXISTS', KEYS[k], name) == 1 then
            redis.call('HINCRBY', KEYS[k], name, each[3])
        else
            redis.call('HINCRBY', KEYS[k], 'counters.dropped', 1)
        end
    end
    if k > 2 then redis.call('EXPIRE', KEYS[k], lifetimes[k - 2]) end
end
"""


class Store:
    """Every method raises `RedisDown`."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis
        self._key = f"{redis.prefix}counters:2"

    def add(self, sender: str, number: int, at: float, counts: Mapping[str, int]) -> None:
        steps = [self._step(span, span.starts(at)[-1]) for span in SPANS]
        keys = [f"{self._key}:sender:{sender}", self._key, *steps]
        # A site may have hundreds of jobs, and no chart tells them apart.
        named = [(name, series.without(name, "job"), str(count)) for name, count in counts.items()]
        batch = json.dumps([number, MAX_SERIES, [span.step * (span.steps + 1) for span in SPANS], named])
        self._redis.call(lambda client: client.eval(_ADD, len(keys), *keys, batch))

    def totals(self) -> Counter[str]:
        return _decoded(self._redis.call(lambda client: client.hgetall(self._key)))

    def history(self, span: Span, now: float) -> dict[int, series.Counts]:
        def read(client: Redis) -> list[Any]:
            pipeline = client.pipeline(transaction=False)
            for start in span.starts(now):
                pipeline.hgetall(self._step(span, start))
            return pipeline.execute()

        steps = (series.Counts(_decoded(stored)) for stored in self._redis.call(read))
        return dict(zip(span.starts(now), steps, strict=True))

    def _step(self, span: Span, start: int) -> str:
        return f"{self._key}:{span.name}:{start}"


def _decoded(stored: Any) -> Counter[str]:
    return Counter({name.decode(): int(count) for name, count in stored.items()})
