"""The cache level in process memory: an LRU cache that is bounded in bytes."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pickle import loads
from time import monotonic
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

from cache_app.data.entry import MISSING, Found, decode
from cache_app.data.keys import ANY_TAG, EVERYTHING, EXPIRE, INVALIDATE, Change
from seawall.redis import PubSub

REMEMBERED_CHANGES = 10_000
# Measured: what an entry and each of its tags take up besides their text.
ENTRY_OVERHEAD = 750
TAG_OVERHEAD = 300
FAMILY_OVERHEAD = 50  # Many entries share a family's tag, so each pays only for a reference.
# A live object is counted as this many times its pickle, since its true size is costly to find.
SHARED_WEIGHT = 5
MAX_FLAT_LENGTH = 64

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime})


class _Tag:
    """Shared by the entries that carry it, so that one assignment invalidates them all."""

    __slots__ = ("__weakref__", "dead")

    def __init__(self) -> None:
        self.dead = False


class _Slot:
    __slots__ = ("copy", "entry", "expires_at", "serve_until", "shared", "size", "tags")

    def __init__(self, key: str, found: Found, tags: tuple[_Tag, ...], ttl: float, shared: bool) -> None:
        self.entry = entry = found.entry
        self.tags = tags
        # Reads that stay in memory do not restart a sliding lifetime, so one must reach Redis often.
        self.expires_at = monotonic() + (min(ttl, entry.sliding / 10) if entry.sliding else ttl)
        self.serve_until = min(self.expires_at, entry.refresh_at)
        value = found.value
        self.shared = value if shared else MISSING
        live = SHARED_WEIGHT * len(entry.payload) * shared
        self.copy: Callable[[], Any] | None  # None if the value is immutable, and so its own copy.
        if type(value) in _IMMUTABLE:
            self.copy, self.shared, live = None, value, sys.getsizeof(value)
        elif (parts := _flat_parts(value)) is not None:
            self.copy = value.copy().copy  # Ten times quicker than unpickling.
            live += sum(map(sys.getsizeof, (value, *parts)))
        else:
            self.copy = partial(loads, entry.payload)
        names = sys.getsizeof(key) + sum(
            FAMILY_OVERHEAD if tag.startswith(ANY_TAG) else TAG_OVERHEAD + len(tag) for tag in entry.tags
        )
        self.size = ENTRY_OVERHEAD + names + len(entry.payload) + live


def _flat_parts(value: Any) -> list[Any] | None:
    """What a small dict, list or set holds, if all of it is immutable."""
    if type(value) not in (dict, list, set) or len(value) > MAX_FLAT_LENGTH:
        return None
    parts = [*value, *value.values()] if type(value) is dict else list(value)
    return parts if _IMMUTABLE.issuperset(map(type, parts)) else None


class Memory:
    def __init__(self, capacity: int, pubsub: PubSub) -> None:
        self.hits = 0
        self.size = 0
        self._capacity = capacity
        self._pubsub = pubsub
        self._slots: OrderedDict[str, _Slot] = OrderedDict()
        self._tags: WeakValueDictionary[str, _Tag] = WeakValueDictionary()
        self._lock = threading.RLock()
        # Note `version` before fetching a value. `put` refuses the value if it has changed since.
        self.version = 0
        self._changed_at: OrderedDict[int, int] = OrderedDict()
        self._forgotten_up_to = 0

    def __len__(self) -> int:
        return len(self._slots)

    def peek(self, key: str) -> Any:
        """Return the shared value, even if it is stale or invalidated, or None. No hit is counted."""
        slot = self._slots.get(key)
        return None if slot is None or slot.shared is MISSING else slot.shared

    def hit(self, key: str, shared: bool) -> Any:
        """The fresh value, or MISSING. This is the hot path: it takes no lock and makes few calls."""
        slot = self._slots.get(key)
        if slot is None:
            return MISSING
        now = monotonic()
        if now >= slot.serve_until or now >= self._pubsub.current_until:
            return MISSING
        for tag in slot.tags:
            if tag.dead:
                return MISSING
        try:
            self._slots.move_to_end(key)
            if shared or (copy := slot.copy) is None:
                if (value := slot.shared) is MISSING:
                    return MISSING
            else:
                value = copy()
        except Exception:  # Dropped by another thread just now, or it does not unpickle.
            return MISSING
        self.hits += 1
        return value

    def find(self, key: str, shared: bool) -> Found | None:
        """`hit`, with the value's entry."""
        slot = self._slots.get(key)
        if slot is None or (value := self.hit(key, shared)) is MISSING:
            return None
        return Found(slot.entry, value, "memory")

    def recall(self, key: str) -> Found | None:
        """The key's entry, for use while Redis is down. It counts as stale once `memory_ttl` is over."""
        slot = self._slots.get(key)
        if slot is None or any(tag.dead for tag in slot.tags) or monotonic() >= slot.entry.keep_until:
            return None
        return decode(key, slot.entry.expired_at(slot.expires_at), "memory")

    def put(self, key: str, found: Found, version: int, ttl: float, shared: bool) -> bool:
        """Keep a value that was read or loaded since `version`. False if it is already out of date."""
        with self._lock:
            if self.changed_since(version, key, found.entry.tags):
                return False
            self.forget(key)
            if ttl > 0:
                slot = _Slot(key, found, tuple(map(self._tag, found.entry.tags)), ttl, shared)
                if slot.size <= self._capacity // 4:  # One value must not push out all the others.
                    self._slots[key] = slot
                    self.size += slot.size
                    while self.size > self._capacity:
                        self.size -= self._slots.popitem(last=False)[1].size
            return True

    def replace(self, change: Change, found: Found, version: int, ttl: float) -> None:
        """Apply a `set`. If another change raced with it, keep nothing: Redis knows which came last."""
        with self._lock:
            raced = self.changed_since(version, change.name, found.entry.tags)
            self.apply(change)
            if not raced:
                self.put(change.name, found, self.version, ttl, shared=False)

    def delay_retry(self, key: str, until: float) -> None:
        with self._lock:
            if slot := self._slots.get(key):
                slot.entry = slot.entry._replace(retry_at=until)

    def forget(self, key: str) -> None:
        with self._lock:
            if slot := self._slots.pop(key, None):
                self.size -= slot.size

    def apply(self, change: Change) -> None:
        with self._lock:
            self._remember(change.kind == INVALIDATE, change.name)
            if change == (INVALIDATE, EVERYTHING):
                self._slots, self.size = OrderedDict(), 0
                self._forgotten_up_to = self.version
            elif change.kind == INVALIDATE:
                if tag := self._tags.pop(change.name, None):
                    tag.dead = True
            elif change.kind == EXPIRE and (slot := self._slots.get(change.name)):
                slot.serve_until = 0
                slot.entry = slot.entry.expired_at(monotonic())._replace(retry_at=0)
            else:
                self.forget(change.name)

    def changed_since(self, version: int, key: str, tags: Iterable[str]) -> bool:
        if version == self.version:
            return False
        with self._lock:
            names = [(False, key), *((True, tag) for tag in tags)]
            latest = max(self._changed_at.get(hash(name), 0) for name in names)
            return version < max(latest, self._forgotten_up_to)

    def _remember(self, is_tag: bool, name: str) -> None:
        self.version += 1
        digest = hash((is_tag, name))  # A collision only makes a value miss this level once.
        self._changed_at[digest] = self.version
        self._changed_at.move_to_end(digest)
        if len(self._changed_at) > REMEMBERED_CHANGES:
            self._forgotten_up_to = max(self._forgotten_up_to, self._changed_at.popitem(last=False)[1])

    def _tag(self, name: str) -> _Tag:
        if (tag := self._tags.get(name)) is None:
            tag = self._tags[name] = _Tag()
        return tag
