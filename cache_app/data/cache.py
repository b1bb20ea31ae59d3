"""The public API of the data cache."""

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from asgiref.sync import sync_to_async

from cache_app.data import bulk, writing
from cache_app.data.entry import MISSING, Found, Result
from cache_app.data.io_modes import ASYNC, SYNC
from cache_app.data.keys import DELETE, EVERYTHING, EXPIRE, INVALIDATE, Change, checked_key, checked_tags
from cache_app.data.levels import Levels, levels
from cache_app.data.load_request import LoadRequest, ReusePolicy
from cache_app.data.options import Options, StoreOptions, rules_for
from cache_app.data.read_through import read
from cache_app.data.transactions import any_pending, open_transactions, overlays, pending, with_uncommitted
from seawall.internals.asgiref import has_sync_caller

T = TypeVar("T")


class DataCache:
    """Each method has an async version, with an `a` in front, that never blocks the event loop."""

    def get_or_set(
        self, key: str, loader: Callable[[], T], *, shared: bool = False, **options: Unpack[Options]
    ) -> T:
        """The cached value, or else the loader's. However many ask at once, one of them runs its loader.

        Each caller gets its own copy, unless it passes `shared=True` and promises not to change it.
        """
        here = levels.value
        if here is not None and not pending:
            value: T = here.memory.hit(key, shared)
            if value is not MISSING:
                return value
        return _find_or_load(key, loader, shared, options).value  # type: ignore[no-any-return]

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
        return _find_or_load(key, loader, shared, options, reuse).result()

    def get_or_set_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Mapping[str, T]],
        **options: Unpack[StoreOptions],
    ) -> dict[str, T]:
        """The loader gets the missing keys. A key that it leaves out is left out of the result too."""
        here = levels()
        unique, rules = bulk.checked_keys(keys), rules_for(options, here.config)
        return SYNC.run(bulk.read_many(here, unique, loader, rules, SYNC))

    def get(self, key: str, default: Any = None, *, shared: bool = False) -> Any:
        """The fresh value, or `default`."""
        here = levels.value
        if here is not None and not pending and (value := here.memory.hit(key, shared)) is not MISSING:
            return value
        here = levels()
        found = here.look(checked_key(key), here.config.memory_ttl, shared)
        if pending:
            found = with_uncommitted(key, found)
        if found is not None and time.monotonic() < found.entry.fresh_until:
            return here.served(found).value
        here.count("cache.misses")
        return default

    def peek(self, key: str, *, shared: bool = False) -> Result[Any] | None:
        """The fresh, committed value if it is in this process's memory. It never blocks."""
        here = levels.value
        found = here.memory.find(key, shared) if here is not None else None
        return found.result() if found else None

    def set(self, key: str, value: object, **options: Unpack[StoreOptions]) -> None:
        here = levels()
        writing.write(here, checked_key(key), value, rules_for(options, here.config))

    def delete(self, *keys: str) -> None:
        """Remove keys. They are never served again, even as stale values."""
        writing.change(levels(), [Change(DELETE, key) for key in bulk.checked_keys(keys)])

    def expire(self, *keys: str) -> None:
        """End the keys' freshness. They can still be served as stale values."""
        writing.change(levels(), [Change(EXPIRE, key) for key in bulk.checked_keys(keys)])

    def invalidate(self, *tags: str) -> None:
        """Remove every entry that has one of the tags, in the same time however many there are."""
        writing.change(levels(), [Change(INVALIDATE, tag) for tag in checked_tags(tags)])

    def clear(self) -> None:
        """Remove every entry. Nothing else in Redis is touched."""
        writing.change(levels(), [Change(INVALIDATE, EVERYTHING)])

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
        if here is not None and not pending and (value := here.memory.hit(key, shared)) is not MISSING:
            return value
        return (await _afind_or_load(key, loader, shared, options)).value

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
        return (await _afind_or_load(key, loader, shared, options, reuse)).result()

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
        return await bulk.read_many(here, bulk.checked_keys(keys), loader, rules, ASYNC)

    async def aget(self, key: str, default: Any = None, *, shared: bool = False) -> Any:
        here = levels.value
        if here is not None and not pending and (value := here.memory.hit(key, shared)) is not MISSING:
            return value
        return await _off_the_loop(partial(self.get, key, default, shared=shared))

    async def aset(self, key: str, value: object, **options: Unpack[StoreOptions]) -> None:
        await _off_the_loop(partial(self.set, key, value, **options))

    async def adelete(self, *keys: str) -> None:
        await _off_the_loop(partial(self.delete, *keys))

    async def aexpire(self, *keys: str) -> None:
        await _off_the_loop(partial(self.expire, *keys))

    async def ainvalidate(self, *tags: str) -> None:
        await _off_the_loop(partial(self.invalidate, *tags))

    async def aclear(self) -> None:
        await _off_the_loop(self.clear)


data_cache = DataCache()


def _load_request(
    here: Levels,
    key: str,
    loader: Callable[[], Any],
    shared: bool,
    options: Mapping[str, Any],
    reuse: ReusePolicy | None,
) -> LoadRequest:
    if not callable(loader):
        raise TypeError(
            f"The loader must be a function that returns the value, not a {type(loader).__name__}."
        )
    return LoadRequest(here, checked_key(key), loader, rules_for(options, here.config), shared, reuse)


def _find_or_load(
    key: str,
    loader: Callable[[], Any],
    shared: bool,
    options: Mapping[str, Any],
    reuse: ReusePolicy | None = None,
) -> Found:
    here = levels()
    overlaid = bool(overlays())
    if not (overlaid or reuse) and (found := here.memory.find(key, shared)):
        return found
    request = _load_request(here, key, loader, shared, options, reuse)
    return SYNC.run(read(request, SYNC, overlaid))


async def _afind_or_load(
    key: str,
    loader: Callable[[], Any],
    shared: bool,
    options: Mapping[str, Any],
    reuse: ReusePolicy | None = None,
) -> Found:
    here = await _alevels()
    if not (reuse or (any_pending() and has_sync_caller())) and (found := here.memory.find(key, shared)):
        return found
    if await _in_transaction():
        return await sync_to_async(_find_or_load)(key, ASYNC.for_thread(loader), shared, options, reuse)
    request = _load_request(here, key, loader, shared, options, reuse)
    return await read(request, ASYNC)


async def _alevels() -> Levels:
    return levels.value or await ASYNC.io(levels)  # The first use in a process connects to Redis.


async def _in_transaction() -> bool:
    return has_sync_caller() and bool(await sync_to_async(open_transactions)())


async def _off_the_loop(call: Callable[[], T]) -> T:
    """Run `call` on the thread that may hold the caller's transaction, or else on a pool thread."""
    return await (sync_to_async(call)() if has_sync_caller() else ASYNC.io(call))
