"""An upstream's addresses, and the URLs that callers see in place of them.

Callers always write URLs under one base URL. The real address, which may be a fallback or a secret, and the
configured query go on a copy of the request just before it is sent.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote, unquote_plus, urlencode, urljoin

from pydantic import SecretStr
from requests import PreparedRequest
from requests.exceptions import InvalidURL

from outbound.config import UpstreamConfig
from outbound.upstream.origins import origin_of
from seawall.config.effective import HIDDEN
from seawall.errors import ConfigError

_ABSOLUTE = re.compile(r"\s*https?://", re.IGNORECASE)
_LINK_TARGET = re.compile(r"<([^<>]*)>")


def join(base: str, url: str) -> str:
    """Append a relative URL to a base URL. An empty path keeps the base as it is, with any final slash."""
    if _ABSOLUTE.match(url):
        return url
    if not url or url[0] in "?#":
        return base + url
    return base.removesuffix("/") + (url if url[0] == "/" else f"/{url}")


def rest_of(url: str, base: str) -> str | None:
    """What follows `base` in `url`, or None if `url` is not under it. The origins are compared as origins."""
    origin, path = _split(base)
    prefix = path.removesuffix("/")
    try:
        own_origin, own_path = _split(url)
    except ValueError:
        return None
    rest = own_path[len(prefix) :]
    under = own_origin == origin and own_path.startswith(prefix) and rest[:1] in ("", "/", "?", "#")
    return rest if under else None


def map_links(header: str, change: Callable[[str], str]) -> str:
    """Apply `change` to each URL of a `Link` header."""
    return _LINK_TARGET.sub(lambda found: f"<{change(found[1])}>", header)


def _split(url: str) -> tuple[str, str]:
    start = re.match(r"[^/?#]*//[^/?#]*", url)
    if start is None:
        raise ValueError("not an absolute URL")
    return origin_of(start[0]), url[start.end() :]


@dataclass(frozen=True)
class Address:
    base: str
    origin: str
    query: str  # Encoded.
    is_secret: bool
    circuit: str  # The name of its circuit.

    @property
    def shown(self) -> str:
        return HIDDEN if self.is_secret else self.origin


class Addresses:
    def __init__(self, name: str, upstream: UpstreamConfig) -> None:
        query = urlencode({key: it.get_secret_value() for key, it in upstream.query.items()}, quote_via=quote)
        self.all = [
            _address(url, query, f"{name} (fallback {number})" if number else name)
            for number, url in enumerate((upstream.url, *upstream.fallback_urls))
        ]
        first = self.all[0]
        self.base = first.base
        if first.is_secret:  # requests and httpx put a request's URL in their errors and logs.
            scheme, slash = first.origin.partition(":")[0], "/" * first.base.endswith("/")
            self.base = f"{scheme}://{name.lower()}.invalid/hidden{slash}"
        self._origin = origin_of(self.base)
        self.are_plain = len(self.all) == 1 and not (first.is_secret or first.query)
        self._query_names = {_name(pair) for it in self.all for pair in it.query.split("&") if pair}

    def first_for(self, origin: str) -> Address | None:
        """Where a request for `origin` goes first, or None if that origin is not the upstream's."""
        if origin == self._origin:
            return self.all[0]
        return next((address for address in self.all if address.origin == origin), None)

    def rest_of(self, url: str) -> str | None:
        """What follows the upstream's base URL, whichever of its addresses `url` is written with."""
        rests = (rest_of(url, base) for base in (self.base, *(address.base for address in self.all)))
        return next((rest for rest in rests if rest is not None), None)

    def real_url(self, url: str, address: Address) -> str:
        rest = self.rest_of(url)
        if rest is not None:
            # A base without a path gains a slash in every URL. Another address may not want that slash.
            if rest[:2] in ("/", "/?") and not _split(self.base)[1].strip("/"):
                rest = rest[1:]
            url = join(address.base, rest)
        elif (path := rest_of(url, self._origin)) is not None:  # The placeholder of a secret URL is no host.
            url = address.origin + path
        url = self._without_query(url.partition("#")[0])
        return f"{url}{'&' if '?' in url else '?'}{address.query}" if address.query else url

    def public_url(self, reference: str, real_url: str) -> str:
        """A URL from a response to `real_url`, as callers write it."""
        try:
            url = urljoin(real_url, reference)
            address = self.first_for(origin_of(url))
        except ValueError:
            return reference
        if address is None:
            return url
        # Under the base URL, a redirect from one address to another would lead back to the first.
        if address.is_secret or address.origin == origin_of(real_url):
            if (rest := self.rest_of(url)) is not None:
                url = join(self.base, rest)
            elif address is self.all[0]:
                url = self._origin + _split(url)[1]
        return self._without_query(url)

    def _without_query(self, url: str) -> str:
        """Drop the parameters that the configuration sets."""
        url, hash, fragment = url.partition("#")
        path, _, query = url.partition("?")
        pairs = query.split("&")
        kept = [pair for pair in pairs if _name(pair) not in self._query_names]
        if len(kept) < len(pairs):
            url = f"{path}?{'&'.join(kept)}" if kept else path
        return url + hash + fragment


def _address(url: str | SecretStr, query: str, circuit: str) -> Address:
    text = url.get_secret_value() if isinstance(url, SecretStr) else url
    prepared = PreparedRequest()
    try:
        prepared.prepare_url(text, None)  # Spelled as every request's URL will be.
    except InvalidURL:  # Its message may quote the URL.
        raise ConfigError(f"The host name in the URL of {circuit} cannot be read.") from None
    base, _, own_query = str(prepared.url).partition("?")
    origin, path = _split(base)
    query = "&".join(filter(None, (own_query, query)))
    return Address(origin + ("" if path == "/" else path), origin, query, text is not url, circuit)


def _name(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0])
