"""Reads and writes process memory and Redis together. Nothing here fails when Redis is down."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from cache_app.config import config
from cache_app.data.backplane import Backplane
from cache_app.data.entry import CacheEntry, Found, decode
from cache_app.data.keys import DELETE, Change
from cache_app.data.local import Memory
from cache_app.data.locks import LockRenewer
from cache_app.data.naming import Naming, configured_key_function
from cache_app.data.shared import Shared
from cache_app.data.single_flight import Flights
from seawall.cancellation.io_modes import SYNC, IOMode
from seawall.processes.state import per_process
from seawall.redis import RedisDown, pubsub, redis_client
from seawall.telemetry.counters import counters


class Snapshot:
    """The position of each level's change log before a load, so that later changes can be detected."""

    def __init__(self, version: int, stamp: int | None) -> None:
        self.version = version
        self.stamp = stamp  # None if Redis could not be asked; the value then stays in this process.
        self.taken_at = time.monotonic()
        self.contested = False  # The load lost its lock for a while, so a later one may have stored.


class Levels:
    def __init__(self) -> None:
        self.config = config().cache
        self.key_function = configured_key_function()
        self.naming = Naming(self.key_function)
        self.literal_naming = Naming(is_literal=True, has_tenants=self.key_function is not None)
        # This becomes True once a background thread has not known its caller's tenant.
        self.tenant_is_thread_bound = False
        self.count = counters().add
        self.memory = Memory(self.config.memory_size, pubsub())
        self.flights = Flights()
        self.backplane = Backplane(redis_client(), pubsub(), self._apply)
        self.shared = Shared(self.backplane)
        self.locks = LockRenewer(self.shared, self.flights, self.config.lock_lease)
        self.background = threading.BoundedSemaphore(self.config.background_loads)
        pubsub().subscribe("cache.released", self.flights.on_release, on_gap=lambda: None)
        counters().include(lambda: {"cache.memory_hits": self.memory.hits})

    def look(self, key: str, memory_ttl: float, shared: bool) -> Found | None:
        return SYNC.run(self.look_in(SYNC, key, memory_ttl, shared))

    async def look_in(self, mode: IOMode, key: str, memory_ttl: float, shared: bool) -> Found | None:
        """The key's entry in Redis, fresh or stale. If Redis is down, whatever memory still has."""
        version = self.memory.version
        try:
            entry = await self.shared.find(key, mode)
        except RedisDown:
            return self.memory.recall(key)
        return self.adopt(key, entry, version, memory_ttl, shared)

    def look_many(self, keys: Sequence[str], memory_ttl: float) -> tuple[Snapshot, list[Found | None]]:
        version = self.memory.version
        try:
            stamp, entries = self.shared.find_many(keys)
        except RedisDown:
            return Snapshot(version, None), [self.memory.recall(key) for key in keys]
        found = [self.adopt(*pair, version, memory_ttl, False) for pair in zip(keys, entries, strict=True)]
        return Snapshot(version, stamp), found

    def adopt(
        self, key: str, entry: CacheEntry | None, version: int, memory_ttl: float, shared: bool
    ) -> Found | None:
        """Decode what Redis returned, and make memory agree with it."""
        found = decode(key, entry, "redis")
        if found is None:
            self.memory.forget(key)
        else:
            self.memory.put(key, found, version, memory_ttl, shared)
        return found

    def served(self, found: Found) -> Found:
        fresh = time.monotonic() < found.entry.fresh_until
        self.count(f"cache.{found.source}_hits" if fresh else "cache.stale_answers")
        return found

    async def snapshot(self, mode: IOMode) -> Snapshot:
        version = self.memory.version
        try:
            return Snapshot(version, await self.shared.stamp(mode))
        except RedisDown:
            return Snapshot(version, None)

    def store(self, loaded: Mapping[str, Found], snapshot: Snapshot, memory_ttl: float) -> bool:
        return SYNC.run(self.store_in(SYNC, loaded, snapshot, memory_ttl, False))

    async def store_in(
        self,
        mode: IOMode,
        loaded: Mapping[str, Found],
        snapshot: Snapshot,
        memory_ttl: float,
        shared: bool,
        token: bytes = b"",
    ) -> bool:
        """Store loaded values. False if any was skipped because it changed after the snapshot."""
        current = [True] * len(loaded)
        if snapshot.stamp is not None:
            entries = {key: it.entry for key, it in loaded.items()}
            with suppress(RedisDown):
                current = await self.shared.store(entries, snapshot.stamp, token, snapshot.contested, mode)
        kept = [
            usable and self.memory.put(key, found, snapshot.version, memory_ttl, shared)
            for (key, found), usable in zip(loaded.items(), current, strict=True)
        ]
        return all(kept)

    def set(self, key: str, found: Found, memory_ttl: float) -> None:
        version, change = self.memory.version, Change(DELETE, key)
        try:
            stored = self.shared.set(key, found.entry)
        except RedisDown:
            self.backplane.miss([change])
            stored = True
        self.memory.replace(change, found, version, memory_ttl if stored else 0)
        self.flights.apply(change)

    def replace(self, key: str, found: Found | None, snapshot: Snapshot) -> None:
        """Delete the key and supersede its loads in every process. Store `found` if it is still current."""
        change = Change(DELETE, key)
        with suppress(RedisDown):
            if found and snapshot.stamp is not None and self.shared.set(key, found.entry, snapshot.stamp):
                self._apply(change)
                return
        self.backplane.announce([change])

    def _apply(self, change: Change) -> None:
        self.memory.apply(change)
        self.flights.apply(change)


levels = per_process(Levels)
