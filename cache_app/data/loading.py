"""Runs a loader and decides what becomes of its value."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cache_app import events
from cache_app.data import transactions
from cache_app.data.entry import CacheEntry, Found, detached, encode
from cache_app.data.levels import Levels, Ticket
from cache_app.data.load import Load, running
from cache_app.data.names import DELETE, Change, checked_tags
from cache_app.data.options import Rules
from cache_app.data.runners import Runner
from cache_app.errors import LoadTimeout
from seawall import Cancelled
from seawall.cancellation.scopes import Scope, current
from seawall.config.values import seconds


class LoadRequest(NamedTuple):
    """One caller's wish for one key."""

    levels: Levels
    key: str
    loader: Callable[[], Any]
    rules: Rules
    shared: bool

    def look(self) -> Found | None:
        return self.levels.look(self.key, self.rules.memory_ttl, self.shared)

    def new_load(self, previous: Found | None) -> Load:
        return Load(self.key, self.rules.tags, previous.result() if previous else None)

    def store(self, found: Found, ticket: Ticket, token: bytes = b"") -> bool:
        return self.levels.store({self.key: found}, ticket, self.rules.memory_ttl, self.shared, token)

    def timed_out(self, limit: float) -> LoadTimeout:
        return LoadTimeout(f"Loading a {events.kind_of(self.key)} key took more than {limit:g} s.")


async def run_loader(order: LoadRequest, load: Load, runner: Runner) -> Found:
    """Raises what the loader raises. Afterwards `load` says whether the value may be stored."""
    order.levels.count("cache.loads")
    outer = current.get()
    try:
        with running(load), Scope(order.rules.hard_timeout, parent=outer) as scope:
            value = await runner.call(order.loader)
    except Cancelled:
        if order.rules.hard_timeout is None or not scope.reason or (outer is not None and outer.reason):
            raise
        order.levels.count("cache.failed_loads")
        raise order.timed_out(order.rules.hard_timeout) from None
    except Exception:
        order.levels.count("cache.failed_loads")
        raise
    return await runner.io(package, order.levels, order.rules, load, value)


def package(levels: Levels, rules: Rules, load: Load, value: object) -> Found:
    life = rules.lifetime(None if load.ttl is None else seconds(load.ttl), value is None, random.random())
    if not load._serves_stale:
        life = life._replace(keep=life.fresh)
    payload = encode(value) if load._shares else b""
    if load._stores and len(payload) > levels.config.max_value_size:
        events.oversize(kind=events.kind_of(load.key), size=len(payload))
        load.skip_store()
    if life.keep <= 0:
        load.skip_store()
    if load._drops_stale and load.stale and not load._stores:
        deletion = [Change(DELETE, load.key)]
        transactions.at_commit(partial(levels.backplane.announce, deletion), deletion)
    return Found(CacheEntry.new(payload, checked_tags(load.tags), life), value, "load")


def store_at_commit(levels: Levels, key: str, found: Found, ticket: Ticket, memory_ttl: float) -> None:
    """For a value that may come from uncommitted data: its transaction sees it now, others at commit."""
    sound = transactions.visibility().latest and transactions.commits_together()
    store = partial(levels.store, {key: detached(key, found)} if sound else {}, ticket, memory_ttl, False)
    transactions.at_commit(store, [Change(DELETE, key)], found.entry)
