"""What operators can do to the cache. The admin, the command and the REST API call these."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cache_app.data.bulk import checked_keys
from cache_app.data.keys import (
    DELETE,
    EVERYTHING,
    INVALIDATE,
    MAX_KEY_LENGTH,
    MAX_TAG_LENGTH,
    Change,
    checked_key,
    checked_tags,
)
from cache_app.data.levels import levels
from seawall.errors import SeawallError, Unavailable
from seawall.interfaces import operators
from seawall.redis import RedisDown
from seawall.telemetry.counters import counters

COUNTS = ("memory_hits", "redis_hits", "stale_answers", "misses", "loads", "failed_loads")


MAX_URL_LENGTH = 8192
MAX_SEARCH_DURATION = 5.0

# Each takes a URL. If it knows the URL, it returns the tag and the key prefix of what is cached for it.
url_resolvers: list[Callable[[str], tuple[str, str] | None]] = []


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
    """Everything about an entry but its value, which may be private.

    For a URL it is the newest entry of its path, and `variants` counts those for all queries and headers.
    """
    shared, url = levels().shared, resolve(key)
    with _needing_redis():
        keys = shared.keys_starting_with(url[1], MAX_SEARCH_DURATION) if url else [checked_key(key)]
        found = {each: entry for each in keys if (entry := shared.inspect(each))}
    if not found:
        raise NoSuchEntry(f"The cache has nothing under {key!r}.")
    key, entry = max(found.items(), key=lambda item: item[1].stored_at)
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
    } | ({"variants": len(found)} if url else {})


def resolve(name: str) -> tuple[str, str] | None:
    return next(filter(None, (resolver(name) for resolver in url_resolvers)), None)


def _with_urls(names: Sequence[str], max_length: int) -> tuple[list[str], list[str]]:
    """The names to take literally, and the tags of those that are URLs. A key or tag may look like one."""
    urls = {name: url[0] for name in names if (url := resolve(name))}
    return [name for name in names if name not in urls or len(name) <= max_length], list(urls.values())


def delete(keys: Sequence[str], actor: str) -> dict[str, Any]:
    literal, tags = _with_urls(keys, MAX_KEY_LENGTH)
    changes = [Change(DELETE, key) for key in checked_keys(literal)] + [
        Change(INVALIDATE, tag) for tag in tags
    ]
    _announce("delete", changes, actor)
    return {"deleted": [change.name for change in changes]}


def invalidate(tags: Sequence[str], actor: str) -> dict[str, Any]:
    literal, of_urls = _with_urls(tags, MAX_TAG_LENGTH)
    checked = sorted({*checked_tags(literal), *of_urls})
    _announce("invalidate", [Change(INVALIDATE, tag) for tag in checked], actor)
    return {"invalidated": checked}


def clear(actor: str) -> dict[str, Any]:
    _announce("clear", [Change(INVALIDATE, EVERYTHING)], actor)
    return {"cleared": True}


def _announce(action: str, changes: list[Change], actor: str) -> None:
    sent = levels().backplane.announce(changes)
    # Recorded either way: this process has made the change, and tells Redis later if it lives that long.
    # A URL's query is left out, since it may hold a secret.
    names = (it.name.partition("?")[0] if resolve(it.name) else it.name for it in changes)
    target = ", ".join(names) or "everything"
    operators.record(actor, f"cache.{action}", target if sent else f"(Redis did not answer) {target}")
    if not sent:
        raise CacheUnreachable(CacheUnreachable.public_message)


@contextmanager
def _needing_redis() -> Iterator[None]:
    try:
        yield
    except RedisDown as error:
        raise CacheUnreachable(CacheUnreachable.public_message) from error
