"""Sends deletions and invalidations to Redis and to every process, and replays them after an outage."""

import itertools
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from cache_app import events
from cache_app.data import lua
from cache_app.data.keys import EVERYTHING, INVALIDATE, Change, from_wire, to_wire
from seawall.processes.state import start_thread
from seawall.redis import PubSub, RedisClient, RedisDown

TOPIC = "cache.changed"
# The number is the version of everything that the data cache keeps in Redis.
NAMESPACE = "cache:1:"
MAX_MISSED = 10_000
BATCH = 500
REPLAY_EVERY = 0.05

_CLEAR = Change(INVALIDATE, EVERYTHING)


class Backplane:
    def __init__(self, redis: RedisClient, pubsub: PubSub, apply: Callable[[Change], None]) -> None:
        self.redis = redis
        self.channel = pubsub.channel
        self.prefix = f"{redis.prefix}{NAMESPACE}".encode()
        # These changes have not reached Redis. The number tells `replay` if one was made again meanwhile.
        self.missed: dict[Change, int] = {}
        self._apply = apply
        self._sender = secrets.token_hex(8).encode()
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._replaying = threading.Lock()
        self._retrying = False
        pubsub.subscribe(TOPIC, self._on_message, on_gap=lambda: apply(_CLEAR))

    def announce(self, changes: Sequence[Change]) -> bool:
        """Apply the changes in every process. False if Redis is down, in which case they are queued."""
        try:
            self._send(changes)
            return True
        except RedisDown:
            self.miss(changes)
            return False
        finally:
            # Memory is changed last, or a reader could copy the old value from Redis back into it.
            for change in changes:
                self._apply(change)

    def message(self, changes: Sequence[Change]) -> bytes:
        return b"\n".join([TOPIC.encode() + b" " + self._sender, *map(_to_wire, changes)])

    def miss(self, changes: Sequence[Change]) -> None:
        if self.redis.client is None:
            return
        with self._lock:
            number = next(self._numbers)
            overflows = len(self.missed) + len(changes) > MAX_MISSED
            if overflows or _CLEAR in self.missed:
                self.missed = {_CLEAR: number}
            else:
                self.missed.update(dict.fromkeys(changes, number))
            if not self._retrying:
                self._retrying = True
                start_thread("cache-replay", self._replay_loop)
        if overflows:
            events.missed_too_many()

    def replay(self) -> None:
        """Send what Redis has missed, or raise `RedisDown`."""
        if not self.redis.up or not self._replaying.acquire(blocking=False):
            raise RedisDown("Redis has yet to hear of some invalidations.")
        try:
            with self._lock:
                missed = dict(self.missed)
            self._send(list(missed))
            with self._lock:
                self.missed = {change: n for change, n in self.missed.items() if missed.get(change) != n}
                if self.missed:
                    raise RedisDown("Redis has yet to hear of some invalidations.")
        finally:
            self._replaying.release()

    def _replay_loop(self) -> None:
        while not self.redis.closed.wait(REPLAY_EVERY):
            with suppress(RedisDown):
                self.replay()
            with self._lock:
                if not self.missed:
                    self._retrying = False
                    return

    def _send(self, changes: Sequence[Change]) -> None:
        for start in range(0, len(changes), BATCH):
            batch = changes[start : start + BATCH]
            arguments: Any = (self.prefix, self.channel, self.message(batch), *map(_to_wire, batch))
            self.redis.run(lua.CHANGE, (), arguments)

    def _on_message(self, payload: bytes) -> None:
        sender, *lines = payload.split(b"\n")
        if sender != self._sender:
            for line in lines:
                self._apply(Change(line[:1].decode(), from_wire(line[1:])))


def _to_wire(change: Change) -> bytes:
    return change.kind.encode() + to_wire(change.name)
