"""What operators can do to the cache. The admin, the command and the REST API call these."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cache_app.data.bulk import checked_keys
from cache_app.data.keys import DELETE, EVERYTHING, INVALIDATE, Change, checked_key, checked_tags
from cache_app.data.levels import levels
from seawall.errors import SeawallError, Unavailable
from seawall.interfaces import operators
from seawall.redis import RedisDown
from seawall.telemetry.counters import counters

COUNTS = ("memory_hits", "redis_hits", "stale_answers", "misses", "loads", "failed_loads")


class NoSuchEntry(SeawallError, LookupError):
    pass


class CacheUnreachable(Unavailable):
    code = "redis_unavailable"
    public_message = "Redis does not answer. Try again when it does."
    retry_after = 5.0


def stats() -> dict[str, Any]:
    """Summed over all processes, since Redis was last empty."""
    with _needing_redis():
        totals = counters().totals()
    counts = {name: totals[f"cache.{name}"] for name in COUNTS}
    hits = counts["memory_hits"] + counts["redis_hits"]
    reads = hits + counts["misses"]
    return counts | {"hit_ratio": round(hits / reads, 4) if reads else None}


def inspect(key: str) -> dict[str, Any]:
    """Everything about an entry but its value, which may be private."""
    with _needing_redis():
        entry = levels().shared.inspect(checked_key(key))
    if entry is None:
        raise NoSuchEntry(f"The cache has nothing under {key!r}.")
    now = time.monotonic()
    return {
        "key": key,
        "state": "fresh" if now < entry.fresh_until else "stale",
        "size": len(entry.payload),
        "tags": sorted(entry.tags),
        "age": round(now - entry.stored_at, 1),
        "fresh_for": round(max(0.0, entry.fresh_until - now), 1),
        "kept_for": round(entry.keep_until - now, 1),
        "sliding": entry.sliding or None,
    }


def delete(keys: Sequence[str], actor: str) -> dict[str, Any]:
    checked = checked_keys(keys)
    _announce("delete", [Change(DELETE, key) for key in checked], actor)
    return {"deleted": checked}


def invalidate(tags: Sequence[str], actor: str) -> dict[str, Any]:
    checked = sorted(checked_tags(tags))
    _announce("invalidate", [Change(INVALIDATE, tag) for tag in checked], actor)
    return {"invalidated": checked}


def clear(actor: str) -> dict[str, Any]:
    _announce("clear", [Change(INVALIDATE, EVERYTHING)], actor)
    return {"cleared": True}


def _announce(action: str, changes: list[Change], actor: str) -> None:
    sent = levels().backplane.announce(changes)
    # Recorded either way: this process has made the change, and tells Redis later if it lives that long.
    target = ", ".join(change.name for change in changes) or "everything"
    operators.record(actor, f"cache.{action}", target if sent else f"(Redis did not answer) {target}")
    if not sent:
        raise CacheUnreachable(CacheUnreachable.public_message)


@contextmanager
def _needing_redis() -> Iterator[None]:
    try:
        yield
    except RedisDown as error:
        raise CacheUnreachable(CacheUnreachable.public_message) from error
