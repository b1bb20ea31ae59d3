"""`get_or_set_many`: one round trip to read, one loader call, and one round trip to store."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from cache_app.data import transactions
from cache_app.data.cache_writes import make_entry, store_at_commit
from cache_app.data.entry import encode
from cache_app.data.io_modes import SYNC, IOMode
from cache_app.data.keys import checked_key
from cache_app.data.levels import Levels, Snapshot
from cache_app.data.load_context import BULK, Load, Running, inherit, may_use_memory, used
from cache_app.data.naming import Naming
from cache_app.data.options import Rules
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
    levels: Levels,
    naming: Naming,
    names: list[str],
    loader: Callable[[list[str]], Any],
    rules: Rules,
    mode: IOMode,
) -> dict[str, Any]:
    name_of = await naming.with_tenant(mode, lambda: {naming.stored(name): name for name in names})
    overlaid = mode is SYNC and bool(transactions.overlays())
    found = {
        key: levels.memory.find(key, False) if not overlaid and may_use_memory(key) else None
        for key in name_of
    }

    async def look(keys: list[str], grace: float) -> tuple[Snapshot, list[str]]:
        """Puts the usable entries in `found`, and returns the other keys."""
        snapshot, seen = await mode.io(levels.look_many, keys, rules.memory_ttl)
        now = time.monotonic()
        for key, committed in zip(keys, seen, strict=True):
            visible = transactions.with_uncommitted(key, committed) if overlaid else committed
            if visible is not None and visible.entry.within(grace, now):
                found[key] = levels.served(visible)
        return snapshot, [key for key in keys if found[key] is None]

    async def load(missing: list[str], snapshot: Snapshot) -> None:
        cancellation.check()
        levels.count("cache.misses", len(missing))
        levels.count("cache.loads")
        tags = await naming.with_tenant(
            mode, lambda: {key: naming.entry_tags(name_of[key], rules.tags) for key in missing}
        )
        running = Load(BULK, (), None)
        try:
            with Running(running):
                loaded = await mode.call(partial(loader, [name_of[key] for key in missing]))
        except Exception:
            levels.count("cache.failed_loads")
            if rules.stale_if_error and not (await look(missing, rules.stale_if_error))[1]:
                return
            raise
        finally:  # An outer loader inherits the tags of every key, even of those that got no value.
            inherit(running._inherited.union(*tags.values()))
        if not isinstance(loaded, Mapping):
            raise TypeError(f"A bulk loader returns a mapping of key to value, not {type(loaded).__name__}.")
        storable = {}

        def make_entries() -> None:
            for key in missing:
                if name_of[key] in loaded:
                    own, value = Load(key, (), None), loaded[name_of[key]]
                    entry = make_entry(
                        levels, rules, own, tags[key] | running._inherited, value, encode(value)
                    )
                    found[key] = entry
                    if own._stores:
                        storable[key] = entry

        await (naming.with_tenant(mode, make_entries) if naming.key_function else mode.io(make_entries))
        if mode.sees_uncommitted():
            for key, entry in storable.items():
                store_at_commit(levels, key, entry, snapshot, rules.memory_ttl)
        elif storable:
            await mode.io(levels.store, storable, snapshot, rules.memory_ttl)

    if wanted := [key for key, it in found.items() if it is None]:
        snapshot, missing = await look(wanted, grace=0)
        if missing:
            await load(missing, snapshot)
    return {name_of[key]: used(key, it).value for key, it in found.items() if it is not None}
