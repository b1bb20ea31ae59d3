"""Swaps the upstream's URLs for the relay's and back, and takes secrets out of bodies. It does no I/O."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from outbound.forwarding import Addresses, addresses_of, join, map_links, secrets_of
from relay.errors import UnmappedURL
from relay.messages.responses import UpstreamResponse
from relay.routes import Route

_DATA = re.compile(
    r"(?:text/event-stream|[^;]*[/+.-](?:(?:nd)?json(?:l|-seq|-[\d.]+)?|(?P<html>html|xhtml\+xml)))\s*(;|$)",
    re.IGNORECASE,
)
_FORM = "application/x-www-form-urlencoded"
_TEXT = re.compile(r"text/|[^;]*(json|xml|html)", re.IGNORECASE)
_OF_EXACT_BYTES = frozenset(
    {"accept-ranges", "content-digest", "content-length", "content-md5", "digest", "repr-digest"}
)
_WITH_REFERENCES = ("location", "content-location", "link")  # Their URLs may be relative.

_SLASH = rb"(?:/|\\/|\\u002[Ff])"  # JSON may escape it.
# A base URL must be followed by one of these, so that /v1 does not match /v10, and example.com does not match
# example.com.au.
_END = rb"""(?=[/?#&"'<>\s{})\]]|\\|\Z)"""
_ATTRIBUTE = rb"""(?P<attribute>\b(?i:href|src|action) {0,4}= {0,4}["']?)"""
_MAX_SPELLING = 6  # The most bytes that one character of a URL is written with.
_SLICE = 1024**2  # A larger body is never copied whole, except into the result.


class _Search(NamedTuple):
    pattern: re.Pattern[bytes]
    longest: int  # The length of the longest possible match.
    # Each match holds one of these, in some letter case. Looking for them is much quicker than the pattern.
    hints: Sequence[bytes] = (b"",)


class Replacer:
    """Replaces matches in a body that comes in parts, also where a match spans two of them."""

    def __init__(self, search: _Search, replacement: Callable[[re.Match[bytes]], bytes]) -> None:
        self._search, self._replacement = search, replacement
        self._tail = b""

    def feed(self, part: bytes) -> bytes:
        """Return the output that no later part can change. An empty part ends the body."""
        text = self._tail + part
        # No match spans a line break, so a whole line, such as an event, is never held back.
        certain = max(len(text) - self._search.longest, text.rfind(b"\n") + 1) if part else len(text)
        pieces, done = [], 0
        for found in self._search.pattern.finditer(text) if self._may_match(text) else ():
            if found.start() >= certain:
                break
            pieces += [text[done : found.start()], self._replacement(found)]
            done = found.end()
        certain = max(certain, done)
        self._tail = text[certain:]
        return b"".join([*pieces, text[done:certain]])

    def whole(self, body: bytes) -> bytes:
        if len(body) <= _SLICE:
            return self._search.pattern.sub(self._replacement, body) if self._may_match(body) else body
        slices = (body[at : at + _SLICE + self._search.longest] for at in range(0, len(body), _SLICE))
        if not any(map(self._may_match, slices)):
            return body
        changed, view, done = io.BytesIO(), memoryview(body), 0
        for found in self._search.pattern.finditer(body):
            changed.writelines((view[done : found.start()], self._replacement(found)))
            done = found.end()
        if not done:
            return body
        changed.write(view[done:])
        return changed.getvalue()

    def _may_match(self, text: bytes) -> bool:
        return any(map(text.lower().__contains__, self._search.hints))


# From the upstream to the caller. `mount` is the absolute URL of the upstream's relay.


def for_caller(response: UpstreamResponse, route: Route, target: str, mount: str) -> UpstreamResponse:
    """Rewrite the URLs in a whole response."""
    status, headers, body = response
    headers = with_relay_urls(headers, route, target, mount)
    if (replacer := url_replacer(route, status, headers, mount)) and (new := replacer.whole(body)) != body:
        headers, body = of_changed_body(headers), new
    return UpstreamResponse(status, headers, body)


def with_relay_urls(headers: dict[str, str], route: Route, target: str, mount: str) -> dict[str, str]:
    """Rewrite the URLs in response headers."""

    def rewrite(reference: str, prefix: str) -> str:
        url, rest = resolve(reference, route, target)
        # A relative link that leaves the base URL would otherwise lead to the relay's own host.
        return url if rest is None else prefix + rest

    changed = {}
    for name, value in headers.items():
        if name == "link":
            changed[name] = map_links(value, lambda url: rewrite(url, mount))
        elif name in _WITH_REFERENCES:
            # SDKs compare a redirect's host with their own, and some append a path to their base URL.
            changed[name] = rewrite(value, mount if route.relay.mode == "proxy" else urlsplit(mount).path)
        elif "/" in value and ":" in value and route.relay.rewrite_urls:
            changed[name] = _in_header(_to_relay(route, mount, is_html=False), value)
    return headers | changed if changed else headers


def resolve(reference: str, route: Route, target: str) -> tuple[str, str | None]:
    """The URL that a response to `target` refers to, and what follows the base URL if it is under that."""
    addresses = addresses_of(route.name)
    try:
        url = urljoin(join(addresses.base, target), reference)
    except ValueError:
        return reference, None
    if (rest := addresses.rest_of(url)) is None and url.lower().startswith("http:"):
        # A server behind a TLS proxy may not know its own scheme.
        rest = addresses.rest_of(f"https:{url[5:]}")
    return url, rest


def url_replacer(route: Route, status: int, headers: Mapping[str, str], mount: str) -> Replacer | None:
    kind = _DATA.match(headers.get("content-type", "")) if route.relay.rewrite_urls else None
    return _to_relay(route, mount, bool(kind["html"])) if kind and _is_plain(status, headers) else None


def is_range_of_rewritten(route: Route, status: int, headers: Mapping[str, str]) -> bool:
    """Return whether this is a byte range of a body that the relay would rewrite.

    Its offsets are the upstream's, and do not fit the rewritten body that the caller gets.
    """
    is_rewritten = route.relay.rewrite_urls and _DATA.match(headers.get("content-type", ""))
    return bool(is_rewritten) and _is_byte_range(status, headers)


def secret_replacer(route: Route, status: int, headers: Mapping[str, str]) -> Replacer | None:
    kind = headers.get("content-type", "")
    is_data = status >= 300 or bool(route.relay.rewrite_urls and _DATA.match(kind))
    secrets = secrets_of(route.name).in_body(status, is_data=is_data)
    if not (secrets and _is_plain(status, headers) and (is_data or _TEXT.match(kind))):
        return None
    return Replacer(_literals(tuple(secrets)), lambda found: secrets[found[0]])


def of_changed_body(headers: dict[str, str]) -> dict[str, str]:
    """Drop the headers that describe the body's exact bytes.

    The ETag stays, because the upstream expects it back in `If-Match`.
    """
    return {name: value for name, value in headers.items() if name not in _OF_EXACT_BYTES}


def _to_relay(route: Route, mount: str, is_html: bool) -> Replacer:
    own = mount.encode()
    search = _base_urls(addresses_of(route.name), is_html)
    return Replacer(search, lambda found: (found.groupdict().get("attribute") or b"") + own)


# From the caller to the upstream, so that a caller can read something, change it and write it back.


def with_upstream_urls(headers: dict[str, str], route: Route, mount: str) -> dict[str, str]:
    """Map the relay's URLs back in request headers, such as WebDAV's `Destination`."""
    names = [name for name, value in headers.items() if mount in value and name != "referer"]
    if not (names and route.relay.rewrite_urls):
        return headers
    return headers | {name: _in_header(_to_upstream(route, mount), headers[name]) for name in names}


def with_upstream_query(target: str, route: Route, mount: str) -> str:
    path, mark, query = target.partition("?")
    if "http" not in query or not route.relay.rewrite_urls:
        return target
    return path + mark + _in_header(_to_upstream(route, mount), query)


def upload_replacer(
    route: Route, headers: Mapping[str, str], mount: str, *, fixed_length: bool = False
) -> Replacer | None:
    """With `fixed_length`, the upstream has been told the body's length, so nothing may be replaced."""
    kind = headers.get("content-type", "")
    if not (route.relay.rewrite_urls and (_DATA.match(kind) or kind.lower().startswith(_FORM))):
        return None
    is_plain = headers.keys().isdisjoint(("content-encoding", "content-range"))
    return _to_upstream(route, mount, fixed_length) if is_plain else None


def _to_upstream(route: Route, mount: str, fixed_length: bool = False) -> Replacer:
    def replacement(found: re.Match[bytes]) -> bytes:
        address = addresses_of(route.name).all[0]
        if address.is_secret:  # The upstream could show it to the caller, as a chat's webhook would.
            raise UnmappedURL(
                "The request has a URL of the relay in it, which cannot be changed back because the "
                "upstream's `url` is a secret. Write that `url` out, or set `rewrite_urls = false`."
            )
        if fixed_length:
            raise UnmappedURL(
                "The body has a URL of the relay in it, which cannot be changed back in a body over "
                "`delivery.max_body_size`. Raise that limit, or send the body chunked."
            )
        base = address.base.removesuffix("/")
        return (quote(base, safe="") if found["quoted"] else base).encode()

    return Replacer(_own_urls(mount), replacement)


def _in_header(replacer: Replacer, value: str) -> str:
    return replacer.whole(value.encode("latin-1")).decode("latin-1")


def _is_plain(status: int, headers: Mapping[str, str]) -> bool:
    """Return whether the body can be edited. Any change would ruin a byte range or a compressed body."""
    return not _is_byte_range(status, headers) and "content-encoding" not in headers


def _is_byte_range(status: int, headers: Mapping[str, str]) -> bool:
    """Check the range's unit too, because some APIs answer 206 with a page of items."""
    return status == 206 and headers.get("content-range", "bytes").lower().startswith("bytes")


@lru_cache(maxsize=1024)
def _literals(texts: tuple[bytes, ...]) -> _Search:
    return _Search(
        re.compile(b"|".join(map(re.escape, texts))), max(map(len, texts)), [it.lower() for it in texts]
    )


@lru_cache(maxsize=1024)
def _base_urls(addresses: Addresses, is_html: bool) -> _Search:
    bases = dict.fromkeys(it.removesuffix("/") for it in (addresses.base, *(it.base for it in addresses.all)))
    patterns = [_absolute(base) for base in bases]
    longest = _MAX_SPELLING * max(map(len, bases)) + 32
    if not is_html:
        return _Search(re.compile(b"|".join(patterns)), longest, [_hint(base) for base in bases])
    relative = []
    for url in map(urlsplit, bases):
        # A link with no host is to the upstream's origin. If the base has no path, it starts with one slash.
        host, path = re.escape(url.netloc.encode()), re.escape(url.path.encode())
        relative += [rb"//(?i:%b)%b%b" % (host, path, _END), path + _END if path else rb"(?=/[^/]|/\Z)"]
    return _Search(re.compile(b"|".join([*patterns, _ATTRIBUTE + b"(?:%b)" % b"|".join(relative)])), longest)


@lru_cache(maxsize=1024)
def _own_urls(mount: str) -> _Search:
    """Match the relay's URLs, including the percent-encoded form that forms and queries use."""
    quoted = rb"(?P<quoted>(?i:%b(?=%%2F|%%3F|%%23|%%22|&|\Z)))" % re.escape(quote(mount, safe="").encode())
    pattern = re.compile(_absolute(mount) + b"|" + quoted)
    return _Search(pattern, _MAX_SPELLING * len(mount) + 32, [_hint(mount)])


def _absolute(base: str) -> bytes:
    """Match the base URL with either scheme, since a server behind a TLS proxy may not know its own."""
    url = urlsplit(base)
    host = re.escape(url.netloc.encode()) + (rb"(?::443|:80)?" if url.port is None else b"")
    path = _SLASH.join(re.escape(segment.encode()) for segment in url.path.split("/"))
    return rb"(?i:https?:)%b%b(?i:%b)%b%b" % (_SLASH, _SLASH, host, path, _END)


def _hint(base: str) -> bytes:
    return str(urlsplit(base).hostname).rpartition(":")[2].encode()
