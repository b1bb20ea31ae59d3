"""`get_or_set_many`: one round trip to read, one loader call, and one round trip to store."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from cache_app.data import transactions
from cache_app.data.entry import MISSING, Found, encode
from cache_app.data.io_modes import SYNC, IOMode
from cache_app.data.keys import checked_key
from cache_app.data.levels import Levels
from cache_app.data.load_context import Load
from cache_app.data.options import Rules
from cache_app.data.writing import make_entry, store_at_commit
from cache_app.errors import InvalidKey
from seawall import cancellation

MAX_KEYS = 10_000


def checked_keys(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str):
        raise InvalidKey("Pass a list of keys, not one key.")
    unique = list(dict.fromkeys(map(checked_key, keys)))
    if len(unique) > MAX_KEYS:
        raise InvalidKey(f"One call can have {MAX_KEYS:,} keys, not {len(unique):,}.")
    return unique


async def read_many(
    levels: Levels, keys: list[str], loader: Callable[[list[str]], Any], rules: Rules, mode: IOMode
) -> dict[str, Any]:
    overlaid = mode is SYNC and bool(transactions.overlays())
    values = {key: MISSING if overlaid else levels.memory.hit(key, False) for key in keys}
    wanted = [key for key, value in values.items() if value is MISSING]
    if not wanted:
        return values
    snapshot, seen = await mode.io(levels.look_many, wanted, rules.memory_ttl)
    missing = _fill(levels, values, dict(zip(wanted, seen, strict=True)), overlaid, grace=0)
    if not missing:
        return values
    cancellation.check()
    levels.count("cache.misses", len(missing))
    levels.count("cache.loads")
    try:
        loaded = await mode.call(partial(loader, list(missing)))
    except Exception:
        levels.count("cache.failed_loads")
        if rules.stale_if_error:
            _, seen = await mode.io(levels.look_many, missing, rules.memory_ttl)
            stale = dict(zip(missing, seen, strict=True))
            if not _fill(levels, values, stale, overlaid, rules.stale_if_error):
                return values
        raise
    if not isinstance(loaded, Mapping):
        raise TypeError(f"A bulk loader returns a mapping of key to value, not {type(loaded).__name__}.")
    loaded = {key: loaded[key] for key in missing if key in loaded}
    values.update(loaded)
    packed = await mode.io(_make_entries, levels, rules, loaded)
    if mode.sees_uncommitted():
        for key, found in packed.items():
            store_at_commit(levels, key, found, snapshot, rules.memory_ttl)
    elif packed:
        await mode.io(levels.store, packed, snapshot, rules.memory_ttl)
    return {key: value for key, value in values.items() if value is not MISSING}


def _fill(
    levels: Levels, values: dict[str, Any], seen: Mapping[str, Found | None], overlaid: bool, grace: float
) -> list[str]:
    """Puts the usable values in `values`, and returns the other keys."""
    now = time.monotonic()
    for key, committed in seen.items():
        found = transactions.with_uncommitted(key, committed) if overlaid else committed
        if found is not None and found.entry.within(grace, now):
            values[key] = levels.served(found).value
    return [key for key in seen if values[key] is MISSING]


def _make_entries(levels: Levels, rules: Rules, values: Mapping[str, Any]) -> dict[str, Found]:
    loads = {key: Load(key, rules.tags, None) for key in values}
    packed = {key: make_entry(levels, rules, loads[key], it, encode(it)) for key, it in values.items()}
    return {key: found for key, found in packed.items() if loads[key]._stores}
