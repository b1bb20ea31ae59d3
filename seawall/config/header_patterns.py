"""The names of headers that the relay may pass on, and patterns for them such as "Stripe-*"."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator

from seawall.config.values import HeaderName

# Credentials, what describes one connection or one encoding, and what the relay writes itself.
NEVER_RELAYED = frozenset(
    {
        "accept-encoding",
        "age",
        "authorization",
        "cache-control",
        "cache-status",
        "connection",
        "content-encoding",
        "content-length",
        "content-security-policy",
        "cookie",
        "expect",
        "host",
        "idempotency-key",
        "keep-alive",
        "proxy-authorization",
        "seawall-delay",
        "seawall-not-before",
        "seawall-order-key",
        "set-cookie",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "x-content-type-options",
    }
)


def matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Its `fullmatch` takes a name in lower case. `*` stands for any text."""
    return re.compile("|".join(".*".join(map(re.escape, each.split("*"))) for each in patterns) or "(?!)")


def _pattern(name: str) -> str:
    if name.count("*") > 2:
        raise ValueError('write a name, or a pattern with one or two *, such as "Stripe-*"')
    return name.lower()


def _relayable(name: str) -> str:
    if name in NEVER_RELAYED:
        raise ValueError(f"{name} holds credentials or is set by the relay itself; take it off the list")
    return name


def _receivable(name: str) -> str:
    if "_" in name:
        raise ValueError(f"servers drop a request header with _ in its name; write {name.replace('_', '-')}")
    return name


def _token_source(text: str) -> str:
    kind, colon, name = (part.strip() for part in text.lower().partition(":"))
    if kind in ("bearer", "token", "basic") and not colon:
        return kind
    if kind != "header" or not re.fullmatch(r"[a-z0-9-]{1,128}", name) or name in NEVER_RELAYED:
        raise ValueError('write "bearer", "token", "basic", or a header of its own as "header:X-Api-Key"')
    return f"header:{name}"


HeaderPattern = Annotated[HeaderName, AfterValidator(_pattern)]
ResponseHeader = Annotated[HeaderPattern, AfterValidator(_relayable)]
RequestHeader = Annotated[
    HeaderName, AfterValidator(_receivable), AfterValidator(_pattern), AfterValidator(_relayable)
]
TokenSource = Annotated[str, AfterValidator(_token_source)]
