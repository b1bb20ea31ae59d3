from logging import WARNING

from seawall.telemetry.events import Event

# Keys are users' own text and may hold anything, so events carry only a key's first segment.
load_failed = Event("cache.load_failed", "Loading a {kind} key failed with {error}", WARNING)
oversize = Event(
    "cache.oversize",
    "A {kind} value of {size} bytes is over cache.max_value_size and was not cached",
    WARNING,
)
unreadable = Event("cache.unreadable", "A cached {kind} value no longer unpickles ({error})", WARNING)
missed_too_many = Event(
    "cache.missed_too_many", "Redis has missed too many invalidations; the cache will be cleared", WARNING
)


def kind_of(key: str) -> str:
    return repr(key.partition(":")[0][:60])
