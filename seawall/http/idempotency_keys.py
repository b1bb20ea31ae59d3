"""The Idempotency-Key header, as `@idempotent` and the relay both read it."""

import re

MAX_LENGTH = 255
# Problem codes.
INVALID, REUSED = "idempotency_key_invalid", "idempotency_key_reused"
RULE = f"An Idempotency-Key has 1 to {MAX_LENGTH} printable ASCII characters."

_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


def parse(header: str) -> str | None:
    """The IETF draft puts the key in quotes, and most clients do not. None if it is unusable."""
    key = header.strip(" \t")
    if quoted := _QUOTED.fullmatch(key):
        key = re.sub(r"\\(.)", r"\1", quoted[1])
    return key if 0 < len(key) <= MAX_LENGTH and key.isascii() and key.isprintable() else None
