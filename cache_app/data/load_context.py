"""`current_load()`: the context through which a running loader controls how its result is cached."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from cache_app.data.entry import Found, Result
from cache_app.errors import RecursiveLoad
from seawall.config.values import DurationLike

# The key of a bulk loader's load, which only collects inherited tags.
BULK = ""


class Load:
    """The load that is running. Get it with `current_load()`."""

    def __init__(self, key: str, tags: Iterable[str], stale: Result[Any] | None) -> None:
        self.key = key
        self.stale = stale  # What the cache held before, if it still has it.
        self.tags = set(tags)  # Add to these.
        self.ttl: DurationLike | None = None  # Set this to replace the call's `ttl`.
        self._inherited: set[str] = set()  # The stored tags of the cached values that the loader has used.
        self._read: set[str] = set()  # The keys of those values.
        self._stores = True
        self._shares = True
        self._stale_for: float | None = None
        self._drops_stale = False
        self._running = True
        self._outer = innermost.get()

    def skip_store(self) -> None:
        """Give the result to the callers who are waiting for it, but do not cache it."""
        self._stores = False

    def skip_stale(self) -> None:
        """Cache the result only while it is fresh, so that it is never served as a stale value."""
        self.keep_stale_for(0)

    def keep_stale_for(self, seconds: float) -> None:
        """Keep the result for this long after it is stale, whatever the call's options say."""
        self._stale_for = seconds

    def skip_sharing(self) -> None:
        """Cache the result, but have the callers who are waiting for it run their own loaders."""
        self._shares = False

    def drop_stale(self) -> None:
        """Delete the previous value, even if the result is not cached."""
        self._drops_stale = True

    def keep_private(self) -> None:
        """Give the result, or the error, to this caller alone. Those waiting run their own loaders."""
        self._stores = self._shares = False


innermost: ContextVar[Load | None] = ContextVar("seawall_load", default=None)


def current_load() -> Load:
    """The load that the calling loader is making."""
    if (load := innermost.get()) is None or load.key == BULK:
        raise RuntimeError("current_load() works only inside a loader.")
    return load


class Running:
    """Makes `load` the current one for a block."""

    def __init__(self, load: Load) -> None:
        self._load = load

    def __enter__(self) -> None:
        self._token = innermost.set(self._load)

    def __exit__(self, error: object, *_: object) -> None:
        innermost.reset(self._token)
        if error:  # An outer loader may catch the error and return a value, which needs these tags.
            inherit(self._load._inherited)
        self._load._running = False  # A task that the loader started may outlive it, with its context.


def is_loading() -> bool:
    return (load := innermost.get()) is not None and load._running


def inherit(tags: Iterable[str]) -> None:
    """Give these stored tags to the value that is being loaded, if one is."""
    if (load := innermost.get()) is not None and load._running:
        load._inherited.update(tags)


def used(key: str, found: Found) -> Found:
    """Note that the caller gets this entry. If the caller is a loader, its value inherits the tags."""
    if (load := innermost.get()) is not None and load._running:
        load._inherited.update(found.entry.tags)
        load._read.add(key)
    return found


def may_use_memory(key: str) -> bool:
    """A loader's first read of each key goes to Redis.

    Process memory learns of an invalidation a moment after Redis does. A loader that started in that moment
    could read the old value from memory, and then store a result that is based on it.
    """
    load = innermost.get()
    return load is None or not load._running or key in load._read


def refuse_recursion(key: str) -> None:
    load = innermost.get()
    while load is not None:
        if load.key == key and load._running:
            raise RecursiveLoad(
                f"The loader of {key!r:.100} asked for that same key, and would wait for itself."
            )
        load = load._outer
