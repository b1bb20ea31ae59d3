"""Carries deletions and invalidations to Redis and to every process, late if need be."""

import itertools
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from cache_app import events
from cache_app.data import lua
from cache_app.data.names import EVERYTHING, INVALIDATE, Change, from_wire, to_wire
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
    def __init__(self, link: RedisClient, news: PubSub, apply: Callable[[Change], None]) -> None:
        self.link = link
        self.channel = news.channel
        self.prefix = f"{link.prefix}{NAMESPACE}".encode()
        self.missed: dict[Change, int] = {}  # The number tells a change from a later repeat of it.
        self._apply = apply
        self._sender = secrets.token_hex(8).encode()
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._replaying = threading.Lock()
        self._retrying = False
        news.subscribe(TOPIC, self._hear, on_gap=lambda: apply(_CLEAR))

    def announce(self, changes: Sequence[Change]) -> bool:
        """Make the changes everywhere. False if Redis has yet to hear of them."""
        try:
            self._send(changes)
        except RedisDown:
            self.miss(changes)
            return False
        else:
            return True
        finally:
            # Last, or a reader could fetch the old value from Redis again and keep it in memory.
            for change in changes:
                self._apply(change)

    def message(self, changes: Sequence[Change]) -> bytes:
        return b"\n".join([TOPIC.encode() + b" " + self._sender, *map(_to_wire, changes)])

    def miss(self, changes: Sequence[Change]) -> None:
        if self.link.client is None:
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
                start_thread("cache-replay", self._keep_replaying)
        if overflows:
            events.missed_too_many()

    def replay(self) -> None:
        """Send what Redis has missed, or raise `RedisDown`."""
        if not self.link.up or not self._replaying.acquire(blocking=False):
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

    def _keep_replaying(self) -> None:
        while not self.link.closed.wait(REPLAY_EVERY):
            with suppress(RedisDown):
                self.replay()
            with self._lock:
                if not self.missed:
                    self._retrying = False
                    return

    def _send(self, changes: Sequence[Change]) -> None:
        for start in range(0, len(changes), BATCH):
            batch = changes[start : start + BATCH]
            self.link.run(
                lua.CHANGE, (), (self.prefix, self.channel, self.message(batch), *map(_to_wire, batch))
            )

    def _hear(self, payload: bytes) -> None:
        sender, *lines = payload.split(b"\n")
        if sender != self._sender:
            for line in lines:
                self._apply(Change(line[:1].decode(), from_wire(line[1:])))


def _to_wire(change: Change) -> bytes:
    return change.kind.encode() + to_wire(change.name)
