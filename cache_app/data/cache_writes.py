"""Turns values into entries, and applies writes and invalidations now or when the transaction commits."""

import random
from collections.abc import Sequence
from functools import partial

from cache_app import events
from cache_app.data import transactions
from cache_app.data.entry import CacheEntry, Found, detached, encode
from cache_app.data.keys import DELETE, MAX_STORED_TAGS, Change
from cache_app.data.levels import Levels, Snapshot
from cache_app.data.load_context import Load
from cache_app.data.options import Rules
from seawall.config.values import seconds


def change(levels: Levels, changes: Sequence[Change]) -> None:
    if changes:
        transactions.at_commit(partial(levels.backplane.announce, changes), changes)


def write(levels: Levels, key: str, tags: frozenset[str], value: object, rules: Rules) -> None:
    load = Load(key, (), None)
    found = make_entry(levels, rules, load, tags, value, encode(value))
    deletion = [Change(DELETE, key)]
    # A value that is not stored still deletes the old one. A value that depends on several transactions is
    # not stored, because one of them may commit and another roll back.
    if load._stores and transactions.commits_together():
        if transactions.open_transactions():
            found = detached(key, found)
        transactions.at_commit(partial(levels.set, key, found, rules.memory_ttl), deletion, found.entry)
    else:
        change(levels, deletion)


def make_entry(
    levels: Levels, rules: Rules, load: Load, tags: frozenset[str], value: object, payload: bytes
) -> Found:
    life = rules.lifetime(None if load.ttl is None else seconds(load.ttl), value is None, random.random())
    if load._stale_for is not None:
        life = life._replace(keep=life.fresh + load._stale_for)
    if load._stores and len(payload) > levels.config.max_value_size:
        events.oversize(kind=events.kind_of(load.key), size=len(payload))
        load.skip_store()
    if load._stores and len(tags) > MAX_STORED_TAGS:
        events.too_many_tags(kind=events.kind_of(load.key), count=len(tags))
        load.skip_store()
    if life.keep <= 0:
        load.skip_store()
    return Found(CacheEntry.new(payload, tags, life), value, "load")


def store_at_commit(levels: Levels, key: str, found: Found, snapshot: Snapshot, memory_ttl: float) -> None:
    """Store a value that may come from uncommitted data.

    The caller's transaction sees it at once, and everyone else after the commit.
    """
    sound = transactions.visibility().latest and transactions.commits_together()
    store = partial(levels.store, {key: detached(key, found)} if sound else {}, snapshot, memory_ttl)
    transactions.at_commit(store, [Change(DELETE, key)], found.entry)
