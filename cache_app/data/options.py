"""The options of a call, and the lifetime that they give a value."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypedDict

from cache_app.config import CacheConfig
from cache_app.data.keys import checked_tags
from seawall.config.values import DurationLike, seconds


class StoreOptions(TypedDict, total=False):
    ttl: DurationLike
    tags: Iterable[str]
    sliding: DurationLike | None
    jitter: float
    none_ttl: DurationLike
    memory_ttl: DurationLike
    stale_if_error: DurationLike
    stale_while_revalidate: DurationLike
    refresh_ahead: float | None


class Options(StoreOptions, total=False):
    soft_timeout: DurationLike | None
    hard_timeout: DurationLike | None
    retry_failed_after: DurationLike


class Reuse(NamedTuple):
    """How one call may use the entry that it found, where that depends on the value, as it does in HTTP."""

    stale_if_error: float = 0
    stale_while_revalidate: float = 0
    alone: bool = False  # The call runs its own loader, even if the entry is fresh or is being loaded.
    replaces: bool = False  # With `alone`: no process keeps an older value, or stores one later.
    # The loader must not outlive the call. So one caller revalidates while the others get the stale value,
    # and a caller whose deadline passes gets it too.
    in_foreground: bool = False


class Lifetime(NamedTuple):
    """Seconds from the moment of storing."""

    fresh: float
    refresh: float  # A read after this starts a load in the background.
    keep: float  # Until then the value can serve as a stale one.
    sliding: float  # It is dropped sooner if nobody reads it for this long. 0 for never.


class Rules(NamedTuple):
    """A call's options, checked, with the configured defaults filled in."""

    ttl: float
    jitter: float
    none_ttl: float
    memory_ttl: float
    retry_failed_after: float
    tags: frozenset[str] = frozenset()
    sliding: float | None = None
    stale_if_error: float = 0
    stale_while_revalidate: float = 0
    refresh_ahead: float | None = None
    soft_timeout: float | None = None
    hard_timeout: float | None = None

    def lifetime(self, ttl: float | None, is_none: bool, random: float) -> Lifetime:
        """`ttl` is the loader's own choice, if it made one. Jitter only ever shortens a lifetime."""
        if ttl is None:
            ttl = min(self.ttl, self.none_ttl) if is_none else self.ttl
        fresh = ttl * (1 - self.jitter * random)
        stale = max(self.stale_if_error, self.stale_while_revalidate)
        return Lifetime(fresh, fresh * (self.refresh_ahead or 1), fresh + stale, self.sliding or 0)


_CONFIGURED = ("ttl", "jitter", "none_ttl", "memory_ttl", "retry_failed_after")
_MAY_BE_OFF = {"sliding", "refresh_ahead", "soft_timeout", "hard_timeout"}


def rules_for(options: Mapping[str, Any], config: CacheConfig) -> Rules:
    values = {name: getattr(config, name) for name in _CONFIGURED}
    for name, value in options.items():
        values[name] = _checked(name, value)
    return Rules(**values)


def _checked(name: str, value: Any) -> Any:
    if name == "tags":
        return checked_tags(value)
    if name not in Options.__optional_keys__:
        known = ", ".join(sorted(Options.__optional_keys__))
        raise TypeError(f"The cache has no option {name!r}. It has {known}.")
    if value is None and name in _MAY_BE_OFF:
        return None
    if name in ("jitter", "refresh_ahead"):
        if not isinstance(value, int | float) or not 0 <= value < 1:
            raise ValueError(f"{name} is a share of the lifetime, from 0 to below 1, not {value!r}.")
        return value
    try:
        return seconds(value)
    except ValueError as error:
        hint = " Every entry expires." if value is None else ""
        raise ValueError(f"{name}: {error}.{hint}") from None
