"""The cache level in Redis. Every method can raise `RedisDown`."""

import math
import random
import re
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import methodcaller
from time import monotonic
from typing import Any, NamedTuple

from cache_app.data import lua
from cache_app.data.backplane import Backplane
from cache_app.data.entry import CacheEntry
from cache_app.data.keys import DELETE, EVERYTHING, Change, from_wire, to_wire
from seawall.cancellation.io_modes import SYNC, IOMode
from seawall.errors import SeawallError
from seawall.redis import Script

_HEAD = struct.Struct(">dI6d")
_BEFORE_META = 12
_SHORT_META = 8192
_LIFETIME = struct.Struct(">4d")


class LockAttempt(NamedTuple):
    """The state of a key and its lock, as read by a process that is about to load it."""

    stamp: int
    entry: CacheEntry | None
    holder: bytes | None  # The token of whoever holds the lock now.
    outcome: bytes | None  # The last holder's token, then how it ended, if it stored nothing.


class Shared:
    def __init__(self, backplane: Backplane) -> None:
        self.backplane = backplane
        # Tokens and versions must not repeat, but they are no secrets, and so need no system call.
        self._random = random.Random()

    def unique(self, length: int) -> bytes:
        """This many random hexadecimal digits."""
        return b"%0*x" % (length, self._random.getrandbits(4 * length))

    async def find(self, key: str, mode: IOMode) -> CacheEntry | None:
        return _entry(monotonic(), await self._run_in(mode, lua.FIND, to_wire(key)))

    def inspect(self, key: str) -> CacheEntry | None:
        return _entry(monotonic(), self._run(lua.INSPECT, to_wire(key)))

    def keys_starting_with(self, start: str, timeout: float) -> list[str]:
        """Scan all of Redis's keys. That is slow, so only operators' tools call this."""
        prefix, give_up_at = self.backplane.prefix + b"e:", monotonic() + timeout
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix + to_wire(start)) + b"*"
        cursor, found = 0, set()
        while monotonic() < give_up_at:
            cursor, keys = self.backplane.redis.call(methodcaller("scan", cursor, pattern, 5000))
            found.update(keys)
            if not cursor:
                return [from_wire(key.removeprefix(prefix)) for key in found]
        raise SeawallError(f"Redis has too many keys to search in {timeout:g} s. Invalidating still works.")

    def live_tags(self, tags: Sequence[str]) -> set[str]:
        """The tags that Redis has a version for. Invalidating any other tag would remove nothing there."""
        keys = [self.backplane.prefix + b"t:" + to_wire(tag) for tag in tags]
        versions = self.backplane.redis.call(methodcaller("mget", keys)) if keys else []
        return {tag for tag, version in zip(tags, versions, strict=True) if version is not None}

    def find_many(self, keys: Sequence[str]) -> tuple[int, list[CacheEntry | None]]:
        """A stamp for the load that may follow, and the entries."""
        asked_at = monotonic()
        stamp, *replies = self._run(lua.FIND_MANY, *map(to_wire, keys))
        return stamp, [_entry(asked_at, reply) for reply in replies]

    async def stamp(self, mode: IOMode) -> int:
        """The position of the change log, for a load or a write that is about to begin."""
        return int((await self._run_in(mode, lua.FIND_MANY))[0])

    async def begin(self, key: str, token: bytes, interest: float, lease: float, mode: IOMode) -> LockAttempt:
        """Read the key and its lock. With a `lease`, also take the lock if it is free."""
        asked_at, times = monotonic(), (int(interest * 1000), math.ceil(lease * 1000))
        stamp, reply, holder, outcome = await self._run_in(mode, lua.BEGIN, to_wire(key), token, *times)
        return LockAttempt(stamp, _entry(asked_at, reply), holder, outcome)

    async def store(
        self, entries: Mapping[str, CacheEntry], stamp: int, token: bytes, contested: bool, mode: IOMode
    ) -> list[bool]:
        """Store loaded values, and release the lock of `token`. False for each that was out of date."""
        parts = [part for key, entry in entries.items() for part in _parts(key, entry)]
        arguments = (stamp, self.unique(16), token, self.backplane.channel, int(contested), *parts)
        return [bool(current) for current in await self._run_in(mode, lua.STORE, *arguments)]

    def set(self, key: str, entry: CacheEntry, stamp: int | None = None) -> bool:
        """Store it unless its key or a tag has changed since `stamp`, and tell the other processes."""
        message = self.backplane.message([Change(DELETE, key)])
        stamp = SYNC.run(self.stamp(SYNC)) if stamp is None else stamp
        arguments = (stamp, self.unique(16), self.backplane.channel, message, *_parts(key, entry))
        return bool(self._run(lua.SET, *arguments))

    async def release(self, key: str, token: bytes, outcome: bytes, pause: float, mode: IOMode) -> None:
        channel = self.backplane.channel
        await self._run_in(mode, lua.RELEASE, to_wire(key), token, channel, outcome, pause * 1000)

    def _run(self, script: Script, *arguments: Any) -> Any:
        return SYNC.run(self._run_in(SYNC, script, *arguments))

    async def _run_in(self, mode: IOMode, script: Script, *arguments: Any) -> Any:
        backplane = self.backplane
        if backplane.missed:
            await mode.io(backplane.replay)  # Until then Redis still holds what this process has invalidated.
        return await backplane.redis.run_in(mode, script, (), (backplane.prefix, *arguments))


def _parts(key: str, entry: CacheEntry) -> tuple[bytes, ...]:
    now = monotonic()
    left = (entry.fresh_until - now, entry.refresh_at - now, entry.keep_until - now, entry.sliding)
    tags = b"".join(to_wire(tag) + b"\n" for tag in (EVERYTHING, *entry.tags))
    return to_wire(key), tags, _LIFETIME.pack(*(1000 * length for length in left)), entry.payload


def _entry(asked_at: float, reply: bytes | None) -> CacheEntry | None:
    """Times are relative to the request, so a slow reply can age an entry but never make it fresher."""
    if reply is None:
        return None
    now, meta_size, stored, fresh, refresh, retry, keep, sliding = _HEAD.unpack_from(reply)
    value_at = _BEFORE_META + meta_size
    shift = asked_at - now / 1000
    return CacheEntry(
        reply[value_at:],
        (_tags if meta_size > _SHORT_META else _remembered_tags)(reply[_HEAD.size : value_at]),
        stored / 1000 + shift,
        fresh / 1000 + shift,
        refresh / 1000 + shift,
        retry / 1000 + shift,
        keep / 1000 + shift,
        sliding / 1000,
    )


def _tags(lines: bytes) -> frozenset[str]:
    return frozenset(from_wire(line.partition(b" ")[2]) for line in lines.split(b"\n")) - {EVERYTHING}


_remembered_tags = lru_cache(maxsize=128)(_tags)
