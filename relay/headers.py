"""The headers that cross the relay. Names are in lower case, and anything not listed is dropped."""

import re
from collections.abc import Mapping

from urllib3 import HTTPResponse

from relay.access import Route
from relay.errors import BadHeader, BadKey
from seawall.http import idempotency_keys

PREFERENCES = ("accept", "accept-language")
ON_READS = PREFERENCES
ON_WRITES = (
    *PREFERENCES,
    "content-encoding",
    "content-language",
    "content-type",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
)
# Link is left out, because a client that followed it would send its relay token to the upstream.
ON_RESPONSES = (
    "allow",
    "content-disposition",
    "content-language",
    "content-range",
    "content-type",
    "etag",
    "last-modified",
    "location",
    "retry-after",
)

MAX_VALUE_LENGTH = 4096

_VALUE = re.compile(rf"[\t\x20-\x7e\x80-\xff]{{1,{MAX_VALUE_LENGTH}}}")
_FOLD = re.compile(r"\r?\n[ \t]+")


def to_upstream(route: Route, sent: Mapping[str, str], standard: tuple[str, ...]) -> dict[str, str]:
    """Select the caller's headers to forward. A caller cannot replace one that the configuration sets."""
    configured = {name.lower() for name in route.upstream.headers}
    picked = {}
    for name in sorted({*standard, *route.relay.request_headers} - configured):
        if value := sent.get(name, "").strip(" \t"):
            if not _is_sendable(value):
                raise BadHeader(f"{name} must be printable text of at most {MAX_VALUE_LENGTH} bytes.")
            picked[name] = value
    return picked


def to_caller(route: Route, received: Mapping[str, str]) -> dict[str, str]:
    names = [*ON_RESPONSES, *route.relay.response_headers]
    codings = {coding.strip() for coding in received.get("content-encoding", "identity").lower().split(",")}
    if codings.isdisjoint({"identity", *HTTPResponse.CONTENT_DECODERS}):
        names.append("content-encoding")  # The body is still in a coding that urllib3 does not know.
    values = {name: _FOLD.sub(" ", received.get(name, "")).strip(" \t") for name in names}
    return {name: value for name, value in values.items() if _VALUE.fullmatch(value)}


def idempotency_key(sent: Mapping[str, str]) -> str:
    """The caller's key, or "" if there is none."""
    if "idempotency-key" not in sent:
        return ""
    if (key := idempotency_keys.parse(sent["idempotency-key"])) is None:
        raise BadKey
    return key


def _is_sendable(value: str) -> bool:
    # requests refuses a value that starts with anything that Unicode calls a space.
    return bool(_VALUE.fullmatch(value)) and not value[0].isspace()
