"""The rules of a shared HTTP cache (RFC 9111 and RFC 5861). No I/O happens here."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.request import parse_http_list

from django.utils.http import parse_etags, parse_http_date_safe

from relay.messages.responses import UpstreamResponse
from relay.routes import PathSettings

# For a response that says nothing, where no setting is written out either.
DEFAULT_TTL, DEFAULT_NOT_FOUND_TTL, DEFAULT_STALE_IF_ERROR = 30, 5, 3600
MAX_TTL = 86_400  # For each duration that an upstream gives.
KEPT_FOR_REVALIDATION = 3600

CONDITIONS = frozenset({"if-none-match", "if-modified-since"})

_MAX_SECONDS = 2**31
_STORED_BY_DEFAULT = frozenset({200, 203, 204, 300, 301, 308})
_NOT_FOUND = frozenset({404, 410})
_NEVER_STALE = frozenset({"no-cache", "must-revalidate", "proxy-revalidate", "s-maxage"})
_VALIDATORS = {"etag": "if-none-match", "last-modified": "if-modified-since"}
# They describe the stored body. Many servers label even the empty body of a 304 with their default type.
_NOT_UPDATED = frozenset(
    {"etag", "content-type", "content-encoding", "content-range", "content-md5", "content-digest"}
)


class Freshness(NamedTuple):
    """Seconds from the response's arrival, and then seconds from the end of that."""

    ttl: float
    stale_if_error: float = 0
    stale_while_revalidate: float = 0


def is_failure(status: int) -> bool:
    """Whether a stale response may stand in for this one."""
    return not 200 <= status < 500 or status in (408, 429)


def is_private(headers: Mapping[str, str]) -> bool:
    said = directives(headers.get("cache-control", ""))
    return "private" in said or "no-store" in said or "set-cookie" in headers or "*" in varies_by(headers)


def freshness(
    status: int, headers: Mapping[str, str], settings: PathSettings, now: float, delay: float
) -> Freshness | None:
    """None if the response may not be stored. It arrived at Unix time `now`, `delay` after the request."""
    if is_failure(status) or status in (206, 304) or is_private(headers):
        return None
    said = _cache_control(headers)
    left = _remaining(said, headers, now, delay)
    if status in _NOT_FOUND:  # It is never served stale, or an outage could hide something new.
        written = [it for it in (settings.not_found_ttl, settings.read_ttl) if it is not None]
        if settings.not_found_ttl is None and (written or left is None):
            written.append(DEFAULT_NOT_FOUND_TTL)
        return Freshness(min(written) if written else max(0, left or 0))
    if left is None and status not in _STORED_BY_DEFAULT:
        return None
    left = next(it for it in (settings.read_ttl, left, DEFAULT_TTL) if it is not None)
    may_be_stale = _NEVER_STALE.isdisjoint(said)

    def window(directive: str) -> float:
        """A response that was stale on arrival has used up some of it."""
        return max(0, min(_seconds(said.get(directive)) or 0, MAX_TTL) + min(0, left)) * may_be_stale

    if settings.stale_if_error is not None:
        if_error = settings.stale_if_error
    elif "stale-if-error" in said:
        if_error = window("stale-if-error")
    else:
        if_error = DEFAULT_STALE_IF_ERROR if may_be_stale and left > 0 else 0
    return Freshness(max(0, left), if_error, window("stale-while-revalidate") * (settings.read_ttl is None))


def oldest_accepted(sent: Mapping[str, str]) -> float | None:
    """The greatest age at which the caller takes a stored response. None if any fresh one will do."""
    if "cache-control" not in sent and "pragma" not in sent:
        return None
    said = _cache_control(sent)
    return 0 if "no-cache" in said else _seconds(said.get("max-age"))


def age_of(headers: Mapping[str, str]) -> int:
    """How long the response had been in the upstream's own caches."""
    return _seconds(headers["age"].partition(",")[0].strip()) or 0 if "age" in headers else 0


def varies_by(headers: Mapping[str, str]) -> set[str]:
    return (
        {name.strip() for name in headers["vary"].lower().split(",")} - {""} if "vary" in headers else set()
    )


def revalidation(stored: UpstreamResponse) -> dict[str, str]:
    """The conditional header that revalidates a response, if any. An ETag is preferred to a coarser date."""
    for validator, condition in _VALIDATORS.items() if stored.status == 200 else ():
        if (value := stored.headers.get(validator)) and value.isascii():
            return {condition: value}
    return {}


def confirmed(stored: Mapping[str, str], of_304: Mapping[str, str]) -> dict[str, str]:
    """The headers of a stored response once the upstream has revalidated it."""
    kept = {name: value for name, value in stored.items() if name != "age"}
    return kept | {name: value for name, value in of_304.items() if name not in _NOT_UPDATED}


def conditional(response: UpstreamResponse, sent: Mapping[str, str]) -> UpstreamResponse:
    """Return 304 instead if the caller's conditional headers show that it already has this body."""
    if response.status != 200 or CONDITIONS.isdisjoint(sent):
        return response
    if (etags := sent.get("if-none-match")) is not None:
        own = response.headers.get("etag", "").removeprefix("W/")
        unchanged = any(etag.removeprefix("W/") in (own, "*") for etag in parse_etags(etags))
    else:
        modified = parse_http_date_safe(response.headers.get("last-modified", ""))
        unchanged = modified is not None and modified <= (
            parse_http_date_safe(sent["if-modified-since"]) or -1
        )
    if not unchanged:
        return response
    of_body = {name for name in response.headers if name.startswith("content-")} - {"content-location"}
    return UpstreamResponse(
        304, {name: it for name, it in response.headers.items() if name not in of_body}, b""
    )


@lru_cache(maxsize=256)
def directives(cache_control: str) -> Mapping[str, str]:
    """Each directive's value. Of two with one name, the first counts."""
    found: dict[str, str] = {}
    for item in parse_http_list(cache_control):
        # Some servers separate directives with semicolons, and their `no-store` must not be missed.
        for directive in [item] if '"' in item else item.split(";"):
            name, _, value = directive.partition("=")
            found.setdefault(name.strip().lower(), value.strip().strip('"'))
    return found


def _cache_control(headers: Mapping[str, str]) -> Mapping[str, str]:
    if "cache-control" in headers:
        return directives(headers["cache-control"])
    return {"no-cache": ""} if "no-cache" in directives(headers.get("pragma", "")) else {}


def _remaining(said: Mapping[str, str], headers: Mapping[str, str], now: float, delay: float) -> float | None:
    """How long the response stays fresh by its own account, or None if it gives none. Nonsense is stale."""
    if "no-cache" in said:
        return 0
    age = age_of(headers) + delay
    if (lifetime := said.get("s-maxage", said.get("max-age"))) is not None:
        return min((_seconds(lifetime) or 0) - age, MAX_TTL)
    if "expires" not in headers:
        return None
    expires = parse_http_date_safe(headers["expires"]) or 0
    date = parse_http_date_safe(headers.get("date", "")) or now
    return min(expires - date - age, expires - now, MAX_TTL)  # It must hold by both clocks.


def _seconds(text: str | None) -> int | None:
    if not (text and text.isascii() and text.isdigit()):
        return None
    return min(int(text.lstrip("0")[:11] or "0"), _MAX_SECONDS)
