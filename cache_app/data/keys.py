"""Validation and encoding of keys and tags, and the changes that can be made to them."""

from codecs import unicode_escape_encode
from collections.abc import Iterable, Mapping
from string import Formatter
from typing import Any, NamedTuple

from django.db.models import Model

from cache_app.errors import InvalidKey

MAX_KEY_LENGTH = 1000
MAX_TAG_LENGTH = 200
MAX_TAGS = 1000
# This limit also counts inherited tags and those that the cache adds. Redis checks each tag on every read.
MAX_STORED_TAGS = 10_000

# Every entry carries this tag, so that clearing the cache is an invalidation like any other.
EVERYTHING = ""
# This begins the tags that the cache adds, and the tenant's part of a name.
INTERNAL = "\0"
# Every entry that has one of the application's tags also has this tag. A family tag, which stands for all
# tags with one prefix such as "price:", begins with it.
ANY_TAG = f"{INTERNAL}*"


class Change(NamedTuple):
    """Something that makes cached values, and loads under way, out of date."""

    kind: str  # DELETE or EXPIRE for a key, INVALIDATE for a tag.
    name: str


DELETE, EXPIRE, INVALIDATE = "d", "x", "t"


def checked_key(key: object) -> str:
    return _checked("key", key, MAX_KEY_LENGTH)


def checked_tags(tags: Iterable[str] | str) -> frozenset[str]:
    tags = [tags] if isinstance(tags, str) else tags
    checked = frozenset(_checked("tag", tag, MAX_TAG_LENGTH) for tag in tags)
    if len(checked) > MAX_TAGS:
        raise InvalidKey(f"An entry or a call can have {MAX_TAGS:,} tags, not {len(checked):,}.")
    return checked


def fitted_tags(tags: Iterable[str | None]) -> set[str]:
    """Drop empty tags and cut long ones. Tags made from a URL, a row or an argument can be either."""
    return {tag[:MAX_TAG_LENGTH] if isinstance(tag, str) else tag for tag in tags if tag}


class _TagFormatter(Formatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        is_row = conversion is None and isinstance(value, Model)
        return value.pk if is_row else super().convert_field(value, conversion)


def filled(template: str, values: Mapping[str, Any]) -> str:
    """The tag that a template such as "tenant:{tenant}" makes. A row stands for its id."""
    return _TagFormatter().vformat(template, (), values) if "{" in template or "}" in template else template


def _checked(what: str, name: object, longest: int) -> str:
    if not isinstance(name, str):
        raise InvalidKey(f"A cache {what} must be a str, not {type(name).__name__}.")
    if not 0 < len(name) <= longest:
        raise InvalidKey(f"A cache {what} must have 1 to {longest:,} characters, not {len(name):,}.")
    return name


def to_wire(name: str) -> bytes:
    """Any text as one line of ASCII, reversibly."""
    return unicode_escape_encode(name)[0]  # `str.encode` would look the codec up each time.


def from_wire(name: bytes) -> str:
    return name.decode("unicode_escape")
