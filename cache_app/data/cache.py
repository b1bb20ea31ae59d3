"""The public API of the data cache."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from asgiref.sync import sync_to_async

from cache_app.data import bulk, cache_writes
from cache_app.data.entry import MISSING, Found, Result
from cache_app.data.io_modes import ASYNC, SYNC
from cache_app.data.keys import DELETE, EVERYTHING, EXPIRE, INVALIDATE, Change, checked_key, checked_tags
from cache_app.data.levels import Levels, levels
from cache_app.data.load_context import inherit, innermost, may_use_memory, used
from cache_app.data.load_request import LoadRequest, ReusePolicy
from cache_app.data.naming import Naming
from cache_app.data.options import Options, StoreOptions, rules_for
from cache_app.data.read_through import read
from cache_app.data.transactions import any_pending, open_transactions, overlays, pending, with_uncommitted
from seawall.internals.asgiref import has_sync_caller

T = TypeVar("T")

_loading = innermost.get


class DataCache:
    """Each method has an async version, with an `a` in front, that never blocks the event loop."""

    def __init__(self, *, literal: bool = False) -> None:
        self._literal = literal

    def get_or_set(
        self, key: str, loader: Callable[[], T], *, shared: bool = False, **options: Unpack[Options]
    ) -> T:
        """The cached value, or else the loader's. However many ask at once, one of them runs its loader.

        Each caller gets its own copy, unless it passes `shared=True` and promises not to change it.
        """
        here = levels.value
        if here is not None and not (pending or here.key_function or _loading()):
            value: T = here.memory.hit(key, shared)
            if value is not MISSING:
                return value
        return self._find_or_load(key, loader, shared, options).value  # type: ignore[no-any-return]

    def fetch(
        self,
        key: str,
        loader: Callable[[], T],
        *,
        shared: bool = False,
        reuse: ReusePolicy | None = None,
        **options: Unpack[Options],
    ) -> Result[T]:
        """`get_or_set`, also telling where the value came from, how old it is and whether it is stale.

        `reuse` is given the entry that was found, or None, and replaces the options for stale values.
        """
        return self._find_or_load(key, loader, shared, options, reuse).result()

    def get_or_set_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Mapping[str, T]],
        **options: Unpack[StoreOptions],
    ) -> dict[str, T]:
        """The loader gets the missing keys. A key that it leaves out is left out of the result too."""
        here = levels()
        unique, rules = bulk.checked_keys(keys), rules_for(options, here.config)
        return SYNC.run(bulk.read_many(here, self._naming(here), unique, loader, rules, SYNC))

    def get(self, key: str, default: Any = None, *, shared: bool = False) -> Any:
        """The fresh value, or `default`."""
        here = levels.value
        if here is not None and not (pending or here.key_function or _loading()):
            value: Any = here.memory.hit(key, shared)
            if value is not MISSING:
                return value
        here = levels()
        key = self._naming(here).stored(checked_key(key))
        if not overlays() and (found := _from_memory(here, key, shared)):
            return found.value
        found = here.look(key, here.config.memory_ttl, shared)
        if pending:
            found = with_uncommitted(key, found)
        if found is not None and time.monotonic() < found.entry.fresh_until:
            return used(key, here.served(found)).value
        here.count("cache.misses")
        return default

    def peek(self, key: str, *, shared: bool = False) -> Result[Any] | None:
        """The fresh, committed value if it is in this process's memory. It never blocks."""
        if (here := levels.value) is None:
            return None
        if here.key_function and not self._literal:
            if _is_on_a_loop():  # The tenant may be known only to another thread.
                return None
            key = here.naming.stored(key)
        found = _from_memory(here, key, shared)
        return found.result() if found else None

    def set(self, key: str, value: object, **options: Unpack[StoreOptions]) -> None:
        here = levels()
        naming, rules = self._naming(here), rules_for(options, here.config)
        tags = naming.entry_tags(checked_key(key), rules.tags)
        inherit(tags)
        cache_writes.write(here, naming.stored(key), tags, value, rules)

    def delete(self, *keys: str) -> None:
        """Remove keys. They are never served again, even as stale values."""
        self._change(DELETE, bulk.checked_keys(keys))

    def expire(self, *keys: str) -> None:
        """End the keys' freshness. They can still be served as stale values."""
        self._change(EXPIRE, bulk.checked_keys(keys))

    def invalidate(self, *tags: str) -> None:
        """Remove every entry that has one of the tags, in the same time however many there are."""
        here = levels()
        names = [name for tag in checked_tags(tags) for name in self._naming(here).invalidated_by(tag)]
        cache_writes.change(here, [Change(INVALIDATE, name) for name in names])

    def clear(self) -> None:
        """Remove every entry, of every tenant. Nothing else in Redis is touched."""
        cache_writes.change(levels(), [Change(INVALIDATE, EVERYTHING)])

    @overload
    async def aget_or_set(
        self,
        key: str,
        loader: Callable[[], Awaitable[T]],
        *,
        shared: bool = False,
        **options: Unpack[Options],
    ) -> T: ...
    @overload
    async def aget_or_set(
        self, key: str, loader: Callable[[], T], *, shared: bool = False, **options: Unpack[Options]
    ) -> T: ...
    async def aget_or_set(
        self, key: str, loader: Callable[[], Any], *, shared: bool = False, **options: Unpack[Options]
    ) -> Any:
        here = levels.value
        if here is not None and not (pending or here.key_function or _loading()):
            value: Any = here.memory.hit(key, shared)
            if value is not MISSING:
                return value
        return (await self._afind_or_load(key, loader, shared, options)).value

    @overload
    async def afetch(
        self,
        key: str,
        loader: Callable[[], Awaitable[T]],
        *,
        shared: bool = False,
        reuse: ReusePolicy | None = None,
        **options: Unpack[Options],
    ) -> Result[T]: ...
    @overload
    async def afetch(
        self,
        key: str,
        loader: Callable[[], T],
        *,
        shared: bool = False,
        reuse: ReusePolicy | None = None,
        **options: Unpack[Options],
    ) -> Result[T]: ...
    async def afetch(
        self,
        key: str,
        loader: Callable[[], Any],
        *,
        shared: bool = False,
        reuse: ReusePolicy | None = None,
        **options: Unpack[Options],
    ) -> Result[Any]:
        return (await self._afind_or_load(key, loader, shared, options, reuse)).result()

    async def aget_or_set_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Awaitable[Mapping[str, T]] | Mapping[str, T]],
        **options: Unpack[StoreOptions],
    ) -> dict[str, T]:
        if await _in_transaction():
            threaded = ASYNC.for_thread(loader)
            return await sync_to_async(self.get_or_set_many)(keys, threaded, **options)
        here = await _alevels()
        rules = rules_for(options, here.config)
        return await bulk.read_many(here, self._naming(here), bulk.checked_keys(keys), loader, rules, ASYNC)

    async def aget(self, key: str, default: Any = None, *, shared: bool = False) -> Any:
        here = levels.value
        if here is not None and not (pending or here.key_function or _loading()):
            value: Any = here.memory.hit(key, shared)
            if value is not MISSING:
                return value
        return await self._off_the_loop(partial(self.get, key, default, shared=shared))

    async def aset(self, key: str, value: object, **options: Unpack[StoreOptions]) -> None:
        await self._off_the_loop(partial(self.set, key, value, **options))

    async def adelete(self, *keys: str) -> None:
        await self._off_the_loop(partial(self.delete, *keys))

    async def aexpire(self, *keys: str) -> None:
        await self._off_the_loop(partial(self.expire, *keys))

    async def ainvalidate(self, *tags: str) -> None:
        await self._off_the_loop(partial(self.invalidate, *tags))

    async def aclear(self) -> None:
        await self._off_the_loop(self.clear)

    def _naming(self, here: Levels) -> Naming:
        return here.literal_naming if self._literal else here.naming

    def _change(self, kind: str, names: Iterable[str]) -> None:
        here = levels()
        cache_writes.change(here, [Change(kind, self._naming(here).stored(name)) for name in names])

    def _load_request(
        self,
        here: Levels,
        key: str,
        stored: str,
        loader: Callable[[], Any],
        shared: bool,
        options: Mapping[str, Any],
        reuse: ReusePolicy | None,
    ) -> LoadRequest:
        if not callable(loader):
            raise TypeError(
                f"The loader must be a function that returns the value, not a {type(loader).__name__}."
            )
        naming, rules = self._naming(here), rules_for(options, here.config)
        tags = naming.entry_tags(key, rules.tags)
        # An outer loader may catch this one's error and return a value, so it inherits the tags now.
        inherit(tags)
        return LoadRequest(here, naming, key, stored, tags, loader, rules, shared, reuse)

    def _find_or_load(
        self,
        key: str,
        loader: Callable[[], Any],
        shared: bool,
        options: Mapping[str, Any],
        reuse: ReusePolicy | None = None,
    ) -> Found:
        here = levels()
        stored, overlaid = self._naming(here).stored(checked_key(key)), bool(overlays())
        if not (overlaid or reuse) and (found := _from_memory(here, stored, shared)):
            return found
        request = self._load_request(here, key, stored, loader, shared, options, reuse)
        return used(stored, SYNC.run(read(request, SYNC, overlaid)))

    async def _afind_or_load(
        self,
        key: str,
        loader: Callable[[], Any],
        shared: bool,
        options: Mapping[str, Any],
        reuse: ReusePolicy | None = None,
    ) -> Found:
        here = await _alevels()
        naming = self._naming(here)
        stored = await naming.with_tenant(ASYNC, partial(naming.stored, checked_key(key)))
        may_be_overlaid = any_pending() and has_sync_caller()
        if not (reuse or may_be_overlaid) and (found := _from_memory(here, stored, shared)):
            return found
        if await _in_transaction():
            threaded = ASYNC.for_thread(loader)
            return await sync_to_async(self._find_or_load)(key, threaded, shared, options, reuse)
        prepare = partial(self._load_request, here, key, stored, loader, shared, options, reuse)
        return used(stored, await read(await naming.with_tenant(ASYNC, prepare), ASYNC))

    async def _off_the_loop(self, call: Callable[[], T]) -> T:
        """Run `call` on the thread that may hold the caller's transaction or tenant, or on a pool thread."""
        is_thread_bound = has_sync_caller() or self._naming(await _alevels()).key_function
        return await (sync_to_async(call)() if is_thread_bound else ASYNC.io(call))


data_cache = DataCache()
# The same cache, for Seawall's own entries. They belong to no tenant, so their keys and tags are stored as
# they are given.
literal_cache = DataCache(literal=True)


def _from_memory(here: Levels, key: str, shared: bool) -> Found | None:
    if _loading() is None:
        return here.memory.find(key, shared)
    found = here.memory.find(key, shared) if may_use_memory(key) else None
    return found and used(key, found)


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def _alevels() -> Levels:
    return levels.value or await ASYNC.io(levels)  # The first use in a process connects to Redis.


async def _in_transaction() -> bool:
    return has_sync_caller() and bool(await sync_to_async(open_transactions)())
