"""Finds the caller's token, wherever its client library puts it. No I/O happens here."""

import base64
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Credential(NamedTuple):
    source: str  # Where the token was found, as an entry of `token_from`.
    token: str


def find(sent: Mapping[str, str], sources: Iterable[str]) -> Credential | None:
    """The token in the first of `sources` that the request has."""
    scheme, _, value = sent.get("authorization", "").replace("\t", " ").strip(" ").partition(" ")
    scheme, value = scheme.lower(), value.lstrip(" ")
    for source in sources:
        if source.startswith("header:"):
            token = sent.get(source.removeprefix("header:"), "").strip(" \t")
        elif source != scheme:
            continue
        else:
            token = _basic_token(value, sent) if source == "basic" else value
        if token:
            return Credential(source, token)
    return None


def carriers(sent: Mapping[str, str], found: Credential) -> tuple[str, ...]:
    """The headers that have the token in them. A client may send it both as it is and encoded."""
    if not found.source.startswith("header:"):
        return ("authorization",)
    own, encoded = found.source.removeprefix("header:"), sent.get("authorization", "").rpartition(" ")[2]
    return (own, "authorization") if _basic_token(encoded, {}) == found.token else (own,)


def _basic_token(encoded: str, sent: Mapping[str, str]) -> str:
    # A browser repeats Basic credentials by itself, so any web page could then call the upstream.
    if "sec-fetch-site" in sent or "origin" in sent:
        return ""
    try:
        user, _, password = base64.b64decode(encoded).decode("latin-1").partition(":")
    except ValueError:
        return ""
    return password or user  # As in `curl -u KEY:`.
