"""The names of headers that the relay may pass on, and patterns for them such as "Stripe-*"."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator

from seawall.config.values import HeaderName

COOKIES = frozenset({"cookie", "set-cookie", "set-cookie2"})
# These are cookies, hop-by-hop headers, and the headers that the relay acts on or sets itself.
NEVER_RELAYED = COOKIES | {
    *("connection", "expect", "host", "keep-alive", "proxy-authorization", "te", "trailer"),
    *("transfer-encoding", "upgrade", "accept-encoding", "content-length", "idempotency-key"),
    *("seawall-delay", "seawall-not-before", "seawall-order-key"),
    *("content-security-policy", "x-content-type-options"),
}


def matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Compile the patterns into one regex for lower-case names. `*` stands for any text."""
    return re.compile("|".join(".*".join(map(re.escape, each.split("*"))) for each in patterns) or "(?!)")


def _pattern(name: str) -> str:
    if name.count("*") > 2:
        raise ValueError('write a name, or a pattern with one or two *, such as "Stripe-*"')
    return name.lower()


def _relayable(name: str) -> str:
    if name in NEVER_RELAYED:
        raise ValueError(f"{name} holds credentials or is set by the relay itself; take it off the list")
    return name


def _token_source(text: str) -> str:
    kind, colon, name = (part.strip() for part in text.lower().partition(":"))
    if kind in ("bearer", "token", "basic") and not colon:
        return kind
    is_own = re.fullmatch(r"[a-z0-9-]{1,128}", name) and name not in {*NEVER_RELAYED, "authorization"}
    if kind != "header" or not is_own:
        raise ValueError('write "bearer", "token", "basic", or a header of its own as "header:X-Api-Key"')
    return f"header:{name}"


HeaderPattern = Annotated[HeaderName, AfterValidator(_pattern)]
RelayedHeader = Annotated[HeaderPattern, AfterValidator(_relayable)]
TokenSource = Annotated[str, AfterValidator(_token_source)]
