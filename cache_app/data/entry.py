"""A cache entry with its expiry times, its serialization, and the `Result` that callers get."""

import io
import pickle
import time
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, NoReturn, Self, TypeAlias, TypeVar

from cache_app import events
from cache_app.data.options import Lifetime
from cache_app.errors import Uncacheable

T = TypeVar("T")

# "load" is this caller's own load, and "wait" another caller's that it waited for.
Source: TypeAlias = Literal["memory", "redis", "load", "wait"]

MISSING: Any = object()


class CacheEntry(NamedTuple):
    """Times are on this process's monotonic clock."""

    payload: bytes
    tags: frozenset[str]
    stored_at: float
    fresh_until: float
    refresh_at: float
    retry_at: float  # After a failed load, the next one waits until then.
    keep_until: float
    sliding: float

    @classmethod
    def new(cls, payload: bytes, tags: frozenset[str], life: Lifetime) -> Self:
        now = time.monotonic()
        return cls(payload, tags, now, now + life.fresh, now + life.refresh, 0, now + life.keep, life.sliding)

    def expired_at(self, moment: float) -> Self:
        return self._replace(
            fresh_until=min(self.fresh_until, moment), refresh_at=min(self.refresh_at, moment)
        )

    def within(self, grace: float, now: float) -> bool:
        """Whether it is fresh, or has been stale for less than `grace` and is still to be kept."""
        return now < min(self.fresh_until + grace, self.keep_until)


@dataclass(frozen=True, slots=True)
class Result(Generic[T]):
    value: T
    source: Source
    age: float  # Seconds since it was stored.
    ttl: float  # Seconds of freshness left; negative once it is stale.
    stale: bool
    # The entry's stored tags. Whoever keeps a copy of the value needs them to invalidate that copy too.
    _tags: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    @property
    def hit(self) -> bool:
        """Whether the value was in the cache already."""
        return self.source in ("memory", "redis")


class Found(NamedTuple):
    entry: CacheEntry
    value: Any
    source: Source

    def result(self) -> Result[Any]:
        now = time.monotonic()
        ttl = self.entry.fresh_until - now
        stale = ttl <= 0 and self.source in ("memory", "redis")
        age = max(0.0, now - self.entry.stored_at)
        return Result(self.value, self.source, age, ttl, stale, self.entry.tags)


def encode(value: object) -> bytes:
    try:
        return pickle.dumps(value, protocol=5)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise Uncacheable(
            f"A {type(value).__name__} cannot be cached, as it does not pickle: {error}"
        ) from error


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:
        """The pickler calls this for everything but the built-in scalars and containers."""
        raise pickle.PicklingError


def encode_if_plain(value: object) -> bytes | None:
    """`encode`, or None if that would run the code of some class, which might block."""
    file = io.BytesIO()
    try:
        _PlainPickler(file, protocol=5).dump(value)
    except (pickle.PicklingError, RecursionError):
        return None
    return file.getvalue()


def detached(key: str, found: Found) -> Found:
    """A copy to store at commit, because the caller may have changed the original object by then."""
    return decode(key, found.entry, found.source) or found._replace(value=MISSING)


def decode(key: str, entry: CacheEntry | None, source: Source) -> Found | None:
    """Unpickle the entry. None if there is no entry, or if its value's class has moved or changed."""
    if entry is None:
        return None
    try:
        return Found(entry, pickle.loads(entry.payload), source)
    except Exception as error:
        events.unreadable(kind=events.kind_of(key), error=type(error).__name__)
        return None
