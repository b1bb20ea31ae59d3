"""Holds a transaction's cache writes back until it commits, and shows them to that transaction alone.

They are `on_commit` hooks, so Django drops them with the transaction or savepoint that rolls back.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db import connections

from cache_app.data.entry import CacheEntry, Found, decode
from cache_app.data.keys import EVERYTHING, INVALIDATE, Change
from seawall.internals.django import commit_hooks


@dataclass(frozen=True)
class _Hook:
    action: Callable[[], object]
    changes: Sequence[Change]
    entry: CacheEntry | None  # What the transaction itself now reads under the one key in `changes`.

    def __call__(self) -> None:
        self.action()


class Overlay:
    """What one transaction has changed so far."""

    def __init__(self) -> None:
        self.hooks: list[Any] | None = None

    def catch_up(self, hooks: list[Any]) -> None:
        if hooks is not self.hooks:  # Django starts a new list whenever hooks are dropped or run.
            self.hooks, self._seen = hooks, 0
            self._keys: dict[str, tuple[int, CacheEntry | None]] = {}
            self._tags: dict[str, int] = {}
        for index, (_, hook, _) in enumerate(hooks[self._seen :], self._seen):
            for change in hook.changes if isinstance(hook, _Hook) else ():
                if change.kind == INVALIDATE:
                    self._tags[change.name] = index
                else:
                    self._keys[change.name] = index, hook.entry
        self._seen = len(hooks)

    def hides(self, key: str, entry: CacheEntry) -> bool:
        """Whether the transaction has made a committed entry out of date."""
        return key in self._keys or self._invalidated(entry, after=-1)

    def own(self, key: str) -> CacheEntry | None:
        index, entry = self._keys.get(key, (0, None))
        return None if entry is None or self._invalidated(entry, after=index) else entry

    def _invalidated(self, entry: CacheEntry, after: int) -> bool:
        return any(self._tags.get(tag, -1) > after for tag in (EVERYTHING, *entry.tags))


# Each connection's overlay. While this is empty, a memory hit need not check for a transaction.
pending: dict[Any, Overlay] = {}
_lock = threading.Lock()


def open_transactions() -> list[Any]:
    return [
        connection
        for connection in connections.all(initialized_only=True)
        if connection.in_atomic_block or (connection.connection is not None and not connection.autocommit)
    ]


def any_pending() -> bool:
    """Whether a transaction of any thread holds cache writes back. Forgets those that have ended."""
    if pending:
        with _lock:
            for connection in [connection for connection in pending if not connection.in_atomic_block]:
                del pending[connection]
    return bool(pending)


def overlays() -> list[Overlay]:
    """The overlays of the calling thread's open transactions."""
    if not any_pending():
        return []
    with _lock:
        mine = [(pending[it], commit_hooks(it)) for it in open_transactions() if it in pending]
    for overlay, hooks in mine:
        overlay.catch_up(hooks)
    return [overlay for overlay, _ in mine]


def at_commit(
    action: Callable[[], object], changes: Sequence[Change], entry: CacheEntry | None = None
) -> None:
    """Run `action` now or, inside transactions, when each of them commits."""
    atomic = [connection for connection in open_transactions() if connection.in_atomic_block]
    if not atomic:
        action()
    for connection in atomic:
        connection.on_commit(_Hook(action, changes, entry))
        with _lock:
            pending.setdefault(connection, Overlay())


def commits_together() -> bool:
    """Whether all the uncommitted data that this thread can see belongs to at most one transaction."""
    transactions = open_transactions()
    return len(transactions) <= 1 and all(connection.in_atomic_block for connection in transactions)


class Visibility(NamedTuple):
    committed_only: bool  # This thread sees nothing that other threads cannot see.
    latest: bool  # It reads no snapshot that may be older than an invalidation.


def visibility() -> Visibility:
    seen = [_visibility(connection) for connection in open_transactions()]
    return Visibility(all(it.committed_only for it in seen), all(it.latest for it in seen))


def _visibility(connection: Any) -> Visibility:
    if connection.needs_rollback or connection.connection is None:
        return Visibility(False, False)
    if connection.vendor != "postgresql":
        return Visibility(False, True)  # Only PostgreSQL can say whether a transaction has written.
    try:
        # The driver's own cursor keeps this query out of the application's query log.
        with connection.connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_current_xact_id_if_assigned() IS NULL, current_setting('transaction_isolation')"
            )
            unwritten, isolation = cursor.fetchone()
    except connection.Database.Error:
        return Visibility(False, False)
    latest = isolation == "read committed"
    holds_back = any(isinstance(hook, _Hook) for _, hook, _ in commit_hooks(connection))
    return Visibility(unwritten and latest and not holds_back, latest)


def with_uncommitted(key: str, committed: Found | None) -> Found | None:
    """Lays the caller's uncommitted cache writes over what everybody else sees."""
    for overlay in overlays():
        if own := decode(key, overlay.own(key), "memory"):
            return own
        if committed and overlay.hides(key, committed.entry):
            committed = None
    return committed
