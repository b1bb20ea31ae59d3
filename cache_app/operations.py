"""What operators can do to the cache. The admin, the command and the REST API call these."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from cache_app import events
from cache_app.data.bulk import checked_keys
from cache_app.data.cache import literal_cache as literal_cache
from cache_app.data.keys import (
    DELETE,
    EVERYTHING,
    INTERNAL,
    INVALIDATE,
    MAX_KEY_LENGTH,
    MAX_TAG_LENGTH,
    Change,
    checked_key,
    checked_tags,
)
from cache_app.data.levels import levels
from cache_app.data.naming import copies_of
from cache_app.output.history import HIT, REASONS, STALE, STORED
from seawall import operators
from seawall.errors import SeawallError, Unavailable
from seawall.redis import RedisDown
from seawall.telemetry.counters import counters
from seawall.telemetry.series import Counts

COUNTS = ("memory_hits", "redis_hits", "stale_answers", "misses", "loads", "failed_loads")


MAX_URL_LENGTH = 8192
MAX_SEARCH_DURATION = 5.0
MIN_STORED = 20  # A view that was stored this often without a hit is reported.

_NEVER_HIT = (
    "It is stored, but no two requests have had the same URL, caller, and headers and cookies that are read."
)


class CachedURL(NamedTuple):
    """What is cached for a URL."""

    tags: list[str]
    key_prefix: str


# Each takes a name, and gives nothing unless that is a URL that it knows.
url_resolvers: list[Callable[[str], Iterable[CachedURL]]] = []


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


def uncached_views() -> list[dict[str, Any]]:
    """The views that the output cache has never helped, each with the commonest reason."""
    with _needing_redis():
        counts = Counts(counters().totals())
    found = []
    for view, requests in counts.by(events.page_answered.name, "view").most_common():
        outcomes = counts.by(events.page_answered.name, "outcome", view=view)
        why = outcomes.most_common(1)[0][0]
        if not (outcomes[HIT] or outcomes[STALE]) and not 0 < outcomes[STORED] < MIN_STORED:
            found.append({"view": view, "requests": requests, "reason": REASONS.get(why, _NEVER_HIT)})
    return found


def inspect(key: str) -> dict[str, Any]:
    """Everything about an entry but its value, which may be private.

    For a URL it is the newest entry of its path, and `variants` counts those for all queries and headers.
    With a `KEY_FUNCTION` it is the newest of the tenants' entries, and `variants` counts those.
    """
    shared, urls = levels().shared, resolve(key)
    starts = [url.key_prefix for url in urls] or ([key + INTERNAL] if levels().key_function else [])
    with _needing_redis():
        keys = [it for start in starts for it in shared.keys_starting_with(start, MAX_SEARCH_DURATION)]
        keys = keys if urls else [checked_key(key), *keys]
        found = {each: entry for each in keys if (entry := shared.inspect(each))}
    if not found:
        raise NoSuchEntry(f"The cache has nothing under {key!r}.")
    key, entry = max(found.items(), key=lambda item: item[1].stored_at)
    now = time.monotonic()
    return {
        "key": key.partition(INTERNAL)[0],
        "state": "fresh" if now < entry.fresh_until else "stale",
        "size": len(entry.payload),
        "tags": sorted(tag for tag in entry.tags if INTERNAL not in tag),
        "age": round(now - entry.stored_at, 1),
        "fresh_for": round(max(0.0, entry.fresh_until - now), 1),
        "kept_for": round(entry.keep_until - now, 1),
        "sliding": entry.sliding or None,
    } | ({"variants": len(found)} if starts else {})


def resolve(name: str) -> list[CachedURL]:
    return [url for resolver in url_resolvers for url in resolver(name)]


def _tags_of_url(name: str) -> list[str]:
    return [tag for url in resolve(name) for tag in url.tags]


def _literal(names: Sequence[str], max_length: int) -> list[str]:
    """A key or a tag may look like a URL, so a URL is also taken as it is if it fits."""
    return [name for name in names if len(name) <= max_length or not resolve(name)]


def delete(keys: Sequence[str], actor: str) -> dict[str, Any]:
    changes = [Change(DELETE, key) for key in checked_keys(_literal(keys, MAX_KEY_LENGTH))]
    changes += [Change(INVALIDATE, tag) for key in keys for tag in _tags_of_url(key)]
    deleted = [change.name for change in changes]
    if levels().key_function:
        changes += [Change(INVALIDATE, copies_of(key)) for key in keys]
    _announce("delete", changes, actor)
    return {"deleted": deleted}


def invalidate(tags: Sequence[str], actor: str) -> dict[str, Any]:
    """`unmatched` has the names under which nothing was cached, such as those that were mistyped."""
    literal = checked_tags(_literal(tags, MAX_TAG_LENGTH))
    meant = {name: {*_tags_of_url(name), *({name} & literal)} for name in tags}
    checked = sorted(set().union(*meant.values()))
    live = set(checked)
    with suppress(RedisDown):  # `_announce` reports that.
        live = levels().shared.live_tags(checked)
    # A tag that seems unused is invalidated too, since a load that is under way may be about to use it.
    _announce("invalidate", [Change(INVALIDATE, tag) for tag in checked], actor)
    return {
        "invalidated": sorted(live),
        "unmatched": sorted(name for name in meant if not meant[name] & live),
    }


def clear(actor: str) -> dict[str, Any]:
    _announce("clear", [Change(INVALIDATE, EVERYTHING)], actor)
    return {"cleared": True}


def _announce(action: str, changes: list[Change], actor: str) -> None:
    sent = levels().backplane.announce(changes)
    # Recorded either way: this process has made the change, and tells Redis later if it lives that long.
    # A URL's query is left out, since it may hold a secret.
    names = (it.name.partition("?")[0] if resolve(it.name) else it.name for it in changes)
    target = ", ".join(name for name in names if INTERNAL not in name) or "everything"
    operators.record(actor, f"cache.{action}", target if sent else f"(Redis did not answer) {target}")
    if not sent:
        raise CacheUnreachable(CacheUnreachable.public_message)


@contextmanager
def _needing_redis() -> Iterator[None]:
    try:
        yield
    except RedisDown as error:
        raise CacheUnreachable(CacheUnreachable.public_message) from error
