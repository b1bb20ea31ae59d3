"""`current_load()`: the context through which a running loader controls how its result is cached."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from cache_app.data.entry import Result
from cache_app.errors import RecursiveLoad
from seawall.config.values import DurationLike


class Load:
    """The load that is running. Get it with `current_load()`."""

    def __init__(self, key: str, tags: Iterable[str], stale: Result[Any] | None) -> None:
        self.key = key
        self.stale = stale  # What the cache held before, if it still has it.
        self.tags = set(tags)  # Add to these.
        self.ttl: DurationLike | None = None  # Set this to replace the call's `ttl`.
        self._stores = True
        self._shares = True
        self._stale_for: float | None = None
        self._drops_stale = False
        self._running = True
        self._outer = _current.get()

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


_current: ContextVar[Load | None] = ContextVar("seawall_load", default=None)


def current_load() -> Load:
    """The load that the calling loader is making."""
    if (load := _current.get()) is None:
        raise RuntimeError("current_load() works only inside a loader.")
    return load


class Running:
    """Makes `load` the current one for a block."""

    def __init__(self, load: Load) -> None:
        self._load = load

    def __enter__(self) -> None:
        self._token = _current.set(self._load)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        self._load._running = False  # A task that the loader started may outlive it, with its context.


def refuse_recursion(key: str) -> None:
    load = _current.get()
    while load is not None:
        if load.key == key and load._running:
            raise RecursiveLoad(
                f"The loader of {key!r:.100} asked for that same key, and would wait for itself."
            )
        load = load._outer
