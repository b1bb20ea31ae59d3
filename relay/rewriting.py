"""Points an upstream's URLs back at the relay, and takes its secrets out of bodies. No I/O happens here."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from urllib.parse import urljoin, urlsplit

from outbound.forwarding import Addresses, addresses_of, join, map_links, secrets_of
from relay.access import Route
from relay.responses import UpstreamResponse

_JSON_OR_HTML = re.compile(r"[^;]*[/+.-](json|ndjson|jsonl|json-seq|html|xhtml\+xml)\s*(;|$)", re.IGNORECASE)
_TEXT = re.compile(r"text/|[^;]*(json|xml|html)", re.IGNORECASE)
_OF_EXACT_BYTES = (
    "accept-ranges",
    "content-digest",
    "content-length",
    "content-md5",
    "digest",
    "repr-digest",
)

_SLASH = rb"(?:/|\\/|\\u002[Ff])"  # JSON may escape it.
# What follows a base URL, so that /v1 is not found in /v10, nor example.com in example.com.au.
_END = rb"""(?=[/?#"'<>\s{})\]]|\\|\Z)"""
_ATTRIBUTE = rb"""(?P<attribute>\b(?i:href|src|action) {0,4}= {0,4}["']?)"""
_MAX_SPELLING = 6  # The most bytes that one character of a URL is written with.


def for_caller(response: UpstreamResponse, route: Route, target: str, mount: str) -> UpstreamResponse:
    """Rewrite the URLs in a whole response."""
    status, headers, body = response
    headers = with_relay_urls(headers, route, target, mount)
    if replacer := url_replacer(route, status, headers, mount):
        headers, body = of_changed_body(headers), replacer.whole(body)
    return UpstreamResponse(status, headers, body)


def with_relay_urls(headers: dict[str, str], route: Route, target: str, mount: str) -> dict[str, str]:
    """Rewrite the URLs in response headers. `mount` is the absolute URL of this upstream's relay."""
    if not ("location" in headers or "link" in headers or "content-location" in headers):
        return headers
    addresses = addresses_of(route.name)

    def rewrite(reference: str, prefix: str) -> str:
        try:
            url = urljoin(join(addresses.base, target), reference)
        except ValueError:
            return reference
        # A relative link that leaves the base URL would otherwise lead to the relay's own host.
        return url if (rest := addresses.rest_of(url)) is None else prefix + rest

    # SDKs compare a redirect's host with their own, and some append a path to their base URL.
    location = mount if route.relay.mode == "proxy" else urlsplit(mount).path
    changed: dict[str, str] = {
        name: rewrite(headers[name], location) for name in ("location", "content-location") if name in headers
    }
    if "link" in headers:
        changed["link"] = map_links(headers["link"], lambda url: rewrite(url, mount))
    return headers | changed


class Replacer:
    """Replaces matches in a body that comes in parts, also where a match spans two of them."""

    def __init__(
        self, pattern: re.Pattern[bytes], longest: int, replacement: Callable[[re.Match[bytes]], bytes]
    ):
        self._pattern, self._longest, self._replacement = pattern, longest, replacement
        self._tail = b""

    def feed(self, part: bytes) -> bytes:
        """Return what is certain so far. An empty part ends the body."""
        text = self._tail + part
        # No match spans a line break, so a whole line, such as an event, is never held back.
        certain = max(len(text) - self._longest, text.rfind(b"\n") + 1) if part else len(text)
        pieces, done = [], 0
        for found in self._pattern.finditer(text):
            if found.start() >= certain:
                break
            pieces += [text[done : found.start()], self._replacement(found)]
            done = found.end()
        certain = max(certain, done)
        self._tail = text[certain:]
        return b"".join([*pieces, text[done:certain]])

    def whole(self, body: bytes) -> bytes:
        return self._pattern.sub(self._replacement, body)


def secret_replacer(route: Route, status: int, headers: dict[str, str]) -> Replacer | None:
    secrets = secrets_of(route.name).in_body(status)
    if not (secrets and _is_plain(status, headers)):
        return None
    if status < 400 and not _TEXT.match(headers.get("content-type", "")):
        return None
    pattern = re.compile(b"|".join(map(re.escape, secrets)))
    return Replacer(pattern, max(map(len, secrets)), lambda found: secrets[found[0]])


def url_replacer(route: Route, status: int, headers: dict[str, str], mount: str) -> Replacer | None:
    kind = _JSON_OR_HTML.match(headers.get("content-type", "")) if route.relay.rewrite_urls else None
    if not (kind and _is_plain(status, headers)):
        return None
    pattern, longest = _base_urls(addresses_of(route.name), is_html="html" in kind[1].lower())
    own = mount.encode()
    return Replacer(pattern, longest, lambda found: (found.groupdict().get("attribute") or b"") + own)


def of_changed_body(headers: dict[str, str]) -> dict[str, str]:
    """The ETag stays, because the upstream expects it back in `If-Match`."""
    return {name: value for name, value in headers.items() if name not in _OF_EXACT_BYTES}


def _is_plain(status: int, headers: dict[str, str]) -> bool:
    """A byte range and a compressed body would be ruined by any change."""
    return status != 206 and "content-encoding" not in headers


@lru_cache(maxsize=1024)
def _base_urls(addresses: Addresses, is_html: bool) -> tuple[re.Pattern[bytes], int]:
    bases: Sequence[str] = [address.base.removesuffix("/") for address in addresses.all]
    absolute, relative = [], []
    for base in bases:
        url = urlsplit(base)
        host = re.escape(url.netloc.encode())
        if url.port is None:
            host += rb"(?::443)?" if url.scheme == "https" else rb"(?::80)?"
        path = _SLASH.join(re.escape(segment.encode()) for segment in url.path.split("/"))
        absolute.append(rb"(?i:%b:)%b%b(?i:%b)%b%b" % (url.scheme.encode(), _SLASH, _SLASH, host, path, _END))
        # A link with no host is to the upstream's origin. If the base has no path, it starts with one slash.
        relative += [rb"//(?i:%b)%b%b" % (host, path, _END), path + _END if path else rb"(?=/[^/]|/\Z)"]
    in_attributes = [_ATTRIBUTE + b"(?:%b)" % b"|".join(relative)] if is_html else []
    return re.compile(b"|".join(absolute + in_attributes)), _MAX_SPELLING * max(map(len, bases)) + 32
