"""The Idempotency-Key header, as `@idempotent` and the relay both read it."""

import json
import re
from operator import itemgetter

MAX_LENGTH = 255
# Problem codes.
INVALID, REUSED = "idempotency_key_invalid", "idempotency_key_reused"
RULE = f"An Idempotency-Key has 1 to {MAX_LENGTH} printable ASCII characters."

MAX_JSON_SIZE = 1024**2  # A larger body is compared byte by byte.

_JSON = re.compile(r"[^;]*[/+]json\s*(;|$)", re.I)
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


def parse(header: str) -> str | None:
    """The IETF draft puts the key in quotes, and most clients do not. None if it is unusable."""
    key = header.strip(" \t")
    if quoted := _QUOTED.fullmatch(key):
        key = re.sub(r"\\(.)", r"\1", quoted[1])
    return key if 0 < len(key) <= MAX_LENGTH and key.isascii() and key.isprintable() else None


def comparable(body: bytes, content_type: str) -> bytes:
    """The body, or for JSON a form that is the same whatever the order of its members and its spacing."""
    if len(body) > MAX_JSON_SIZE or not _JSON.match(content_type):
        return body
    try:
        # Numbers stay as they were written, since floats would make two long amounts equal.
        value = json.loads(body, object_pairs_hook=_members, parse_float=_number, parse_int=_number)
        return b"\0" + json.dumps(value).encode()
    except (ValueError, RecursionError):
        return body


def _members(pairs: list[tuple[str, object]]) -> object:
    return {"object": sorted(pairs, key=itemgetter(0))}  # Members with one name keep their order.


def _number(text: str) -> object:
    return {"number": text}
