"""Decides whether an upstream's response to a read may be cached or shared. No I/O happens here."""

from collections.abc import Mapping
from enum import Enum, auto

_STORED_STATUSES = frozenset({200, 203, 204, 300, 301, 308})
_VALIDATORS = {"etag": "if-none-match", "last-modified": "if-modified-since"}


class Cacheability(Enum):
    STORE = auto()
    STORE_BRIEFLY = auto()
    SHARE = auto()  # Not stored, but shared with the callers who are waiting for it now.
    PRIVATE = auto()
    FAILURE = auto()  # A stale response is served instead, if there is one.


def cacheability(status: int, headers: Mapping[str, str]) -> Cacheability:
    if not 200 <= status < 500 or status in {408, 429}:
        return Cacheability.FAILURE
    if is_private(headers):
        return Cacheability.PRIVATE
    if status in {404, 410}:
        return Cacheability.STORE_BRIEFLY
    return Cacheability.STORE if status in _STORED_STATUSES else Cacheability.SHARE


def is_private(headers: Mapping[str, str]) -> bool:
    directives = _words(headers.get("cache-control", ""))
    return bool(directives & {"private", "no-store"}) or "*" in _words(headers.get("vary", ""))


def revalidation(stored: Mapping[str, str]) -> dict[str, str]:
    """Return the conditional header that revalidates a response. An ETag is preferred to a coarser date."""
    for validator, condition in _VALIDATORS.items():
        if (value := stored.get(validator)) and value.isascii():
            return {condition: value}
    return {}


def _words(header: str) -> set[str]:
    return {word.partition("=")[0].strip() for word in header.lower().replace(";", ",").split(",")}
