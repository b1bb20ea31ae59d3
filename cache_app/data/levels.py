"""Both levels of one process, read and written together. Nothing here fails when Redis does."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from cache_app.data.backplane import Backplane
from cache_app.data.entry import CacheEntry, Found, decode
from cache_app.data.local import Memory
from cache_app.data.locks import LockKeeper
from cache_app.data.names import DELETE, Change
from cache_app.data.shared import Shared
from cache_app.data.single_flight import Flights
from seawall.config import config
from seawall.processes.state import per_process
from seawall.redis import RedisDown, pubsub, redis_client
from seawall.telemetry.counters import counters


class Ticket:
    """Taken before a load: proof, on each level, of which changes came earlier."""

    def __init__(self, mark: int, stamp: int | None) -> None:
        self.mark = mark
        self.stamp = stamp  # None if Redis could not be asked; the value then stays in this process.
        self.taken_at = time.monotonic()
        self.contested = False  # The load lost its lock for a while, so a later one may have stored.


class Levels:
    def __init__(self) -> None:
        self.config = config().cache
        self.count = counters().add
        self.memory = Memory(self.config.memory_size, pubsub())
        self.flights = Flights()
        self.backplane = Backplane(redis_client(), pubsub(), self._apply)
        self.shared = Shared(self.backplane)
        self.locks = LockKeeper(self.shared, self.flights, self.config.lock_lease)
        self.background = threading.BoundedSemaphore(self.config.background_loads)
        pubsub().subscribe("cache.released", self.flights.hear_release, on_gap=lambda: None)
        counters().include(lambda: {"cache.memory_hits": self.memory.hits})

    def look(self, key: str, memory_ttl: float, shared: bool) -> Found | None:
        """What the cache has for the key beyond a memory hit, fresh or not."""
        mark = self.memory.mark
        try:
            entry = self.shared.find(key)
        except RedisDown:
            return self.memory.recall(key)
        return self.adopt(key, entry, mark, memory_ttl, shared)

    def look_many(self, keys: Sequence[str], memory_ttl: float) -> tuple[Ticket, list[Found | None]]:
        mark = self.memory.mark
        try:
            stamp, entries = self.shared.find_many(keys)
        except RedisDown:
            return Ticket(mark, None), [self.memory.recall(key) for key in keys]
        found = [self.adopt(*pair, mark, memory_ttl, False) for pair in zip(keys, entries, strict=True)]
        return Ticket(mark, stamp), found

    def adopt(
        self, key: str, entry: CacheEntry | None, mark: int, memory_ttl: float, shared: bool
    ) -> Found | None:
        """Decode what Redis returned, and make memory agree with it."""
        found = decode(key, entry, "redis")
        if found is None:
            self.memory.forget(key)
        else:
            self.memory.put(key, found, mark, memory_ttl, shared)
        return found

    def ticket(self) -> Ticket:
        return self.look_many((), 0)[0]

    def store(
        self, loaded: Mapping[str, Found], ticket: Ticket, memory_ttl: float, shared: bool, token: bytes = b""
    ) -> bool:
        """Keep loaded values unless a change has overtaken them. False if one has."""
        current = [True] * len(loaded)
        if ticket.stamp is not None:
            with suppress(RedisDown):
                current = self.shared.store(
                    {key: it.entry for key, it in loaded.items()}, ticket.stamp, token, ticket.contested
                )
        kept = [
            usable and self.memory.put(key, found, ticket.mark, memory_ttl, shared)
            for (key, found), usable in zip(loaded.items(), current, strict=True)
        ]
        return all(kept)

    def set(self, key: str, found: Found, memory_ttl: float) -> None:
        mark, change = self.memory.mark, Change(DELETE, key)
        try:
            stored = self.shared.set(key, found.entry)
        except RedisDown:
            self.backplane.miss([change])
            stored = True
        self.memory.replace(change, found, mark, memory_ttl if stored else 0)
        self.flights.apply(change)

    def _apply(self, change: Change) -> None:
        self.memory.apply(change)
        self.flights.apply(change)


levels = per_process(Levels)
