"""One `get_or_set` call that missed process memory, and the running of its loader."""

import time
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeAlias

from cache_app import events
from cache_app.data import transactions
from cache_app.data.cache_writes import change, make_entry
from cache_app.data.entry import Found, Result, encode
from cache_app.data.io_modes import SYNC, IOMode
from cache_app.data.keys import DELETE, Change, checked_tags
from cache_app.data.levels import Levels, Snapshot
from cache_app.data.load_context import Load, Running
from cache_app.data.naming import Naming
from cache_app.data.options import Reuse, Rules
from cache_app.errors import LoadTimeout
from seawall import Cancelled
from seawall.cancellation.scopes import Scope, current

ReusePolicy: TypeAlias = Callable[[Result[Any] | None], Reuse]


class LoadRequest(NamedTuple):
    """The key, loader and options of one `get_or_set` call."""

    levels: Levels
    naming: Naming
    name: str  # The key as the caller gave it. `key` and `tags` are as they are stored.
    key: str
    tags: frozenset[str]
    loader: Callable[[], Any]
    rules: Rules
    shared: bool
    policy: ReusePolicy | None = None
    stand_in: Found | None = None  # The caller takes this stale value rather than wait for another's load.

    @property
    def is_thread_bound(self) -> bool:
        """Whether another thread would run the loader for the wrong tenant."""
        return self.naming.key_function is not None and self.levels.tenant_is_thread_bound

    def is_for_current_tenant(self) -> bool:
        try:
            return self.naming.stored(self.name) == self.key
        except Exception:  # The key function finds no tenant at all.
            return False

    def reuse_of(self, found: Found | None) -> Reuse:
        if self.policy is None:
            return Reuse(self.rules.stale_if_error, self.rules.stale_while_revalidate)
        return self.policy(found.result() if found else None)

    def look(self, mode: IOMode) -> Coroutine[Any, Any, Found | None]:
        return self.levels.look_in(mode, self.key, self.rules.memory_ttl, self.shared)

    async def find_stale(self, mode: IOMode) -> Found | None:
        """Reads the entry again, because it may have been deleted or invalidated during the load."""
        if not (self.rules.stale_if_error or self.policy):
            return None
        found = await self.look(mode)
        if mode is SYNC:
            found = transactions.with_uncommitted(self.key, found)
        grace = self.reuse_of(found).stale_if_error
        if found is None or not (grace and found.entry.within(grace, time.monotonic())):
            return None
        return self.levels.served(found)

    def new_load(self, previous: Found | None) -> Load:
        return Load(self.key, self.rules.tags, previous.result() if previous else None)

    async def store(self, found: Found, snapshot: Snapshot, mode: IOMode, token: bytes = b"") -> bool:
        loaded = {self.key: found}
        return await self.levels.store_in(mode, loaded, snapshot, self.rules.memory_ttl, self.shared, token)

    def timed_out(self, limit: float) -> LoadTimeout:
        return LoadTimeout(f"Loading a {events.kind_of(self.key)} key took more than {limit:g} s.")


async def run_loader(request: LoadRequest, load: Load, mode: IOMode) -> Found:
    """Raises what the loader raises. Afterwards `load` says whether the value may be stored."""
    request.levels.count("cache.loads")
    outer, limit = current.get(), request.rules.hard_timeout
    scope = None if limit is None else Scope(limit, parent=outer)
    try:
        with Running(load), scope or nullcontext():
            value = await mode.call(request.loader)
    except Cancelled:
        if limit is None or not (scope and scope.reason) or (outer is not None and outer.reason):
            raise
        request.levels.count("cache.failed_loads")
        raise request.timed_out(limit) from None
    except Exception:
        request.levels.count("cache.failed_loads")
        raise
    naming, tags, payload = request.naming, request.tags, b""
    if load.tags != request.rules.tags:
        tags = await naming.with_tenant(
            mode, lambda: naming.entry_tags(request.name, checked_tags(load.tags))
        )

    def encode_for_tenant() -> bytes:
        """Pickling a QuerySet runs its query, which needs the tenant."""
        if request.is_for_current_tenant():
            return encode(value)
        # The tenant has changed: the loader switched it, or the request that set it has ended.
        load.keep_private()
        return b""

    if load._shares or load._stores:
        payload = await (
            naming.with_tenant(mode, encode_for_tenant) if naming.key_function else mode.encode(value)
        )
    found = make_entry(request.levels, request.rules, load, tags | load._inherited, value, payload)
    if load._drops_stale and load.stale and not load._stores:
        await mode.io(change, request.levels, [Change(DELETE, load.key)])
    return found
