from logging import DEBUG, WARNING

from seawall.telemetry.events import Event

# Keys are users' own text and may hold anything, so events carry only a key's first segment.
load_failed = Event("cache.load_failed", "Loading a {kind} key failed with {error}", WARNING)
oversize = Event(
    "cache.oversize",
    "A {kind} value of {size} bytes is over cache.max_value_size and was not cached",
    WARNING,
)
too_many_tags = Event(
    "cache.too_many_tags", "A {kind} value was made from values with {count} tags and was not cached", WARNING
)
unknown_state = Event(
    "cache.unknown_state",
    "Calls of {function} are not cached, because an argument's attribute {attribute} does not pickle; "
    "give its class a __cache_key__() method",
    WARNING,
)
tag_failed = Event(
    "cache.tag_failed",
    "Making a tag for a row of {model} failed with {error}, so all like it are invalidated",
    WARNING,
)
unreadable = Event("cache.unreadable", "A cached {kind} value no longer unpickles ({error})", WARNING)
page_answered = Event("cache.page_answered", "{view}: {outcome}", DEBUG, labels=("view", "outcome"))
page_never_stored = Event(
    "cache.page_never_stored", "The output cache has not stored {view} ({why}). {reason}", WARNING
)
missed_too_many = Event(
    "cache.missed_too_many", "Redis has missed too many invalidations; the cache will be cleared", WARNING
)


def kind_of(key: str) -> str:
    return repr(key.partition(":")[0].partition("\0")[0][:60])
