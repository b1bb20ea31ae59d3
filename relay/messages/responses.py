"""An upstream's response as the relay holds it, and its conversion into the response for a caller."""

import re
from collections.abc import AsyncIterator, Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias
from urllib.request import parse_http_list

from asgiref.sync import sync_to_async
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse

from seawall.cancellation.io_modes import SYNC
from seawall.http.bodies import Source, Stream
from seawall.http.front import FrontResponse

SECURITY_HEADERS = {
    # The admin shares this origin. The sandbox gives the body an origin of its own and no scripts.
    "content-security-policy": "sandbox; default-src 'none'",
    "x-content-type-options": "nosniff",
}
_SHARED_CACHE_DIRECTIVE = re.compile(r"(public|private|s-maxage|proxy-revalidate)\b", re.IGNORECASE)
# The schemes for which a browser asks its user, or sends the user's Windows login.
_BROWSER_SCHEMES = re.compile(r"(^|,)(\s*)(basic|digest|negotiate|ntlm)(?=\s|,|$)", re.IGNORECASE)


class UpstreamResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class StreamedResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    source: Source


Relayed: TypeAlias = UpstreamResponse | StreamedResponse


def from_django(response: HttpResponse) -> UpstreamResponse:
    headers = {name.lower(): value for name, value in response.items()}
    return UpstreamResponse(response.status_code, headers, response.content)


def to_django(relayed: Relayed, *, on_event_loop: bool = False) -> HttpResponseBase:
    response: HttpResponseBase
    if isinstance(relayed, UpstreamResponse):
        response = HttpResponse(relayed.body, status=relayed.status)
    else:
        parts = (_AsyncParts if on_event_loop else _SyncParts)(relayed.source)
        response = StreamingHttpResponse(parts, status=relayed.status)
    del response["Content-Type"]  # Django's default would turn an unlabelled body into HTML.
    for name, value in _with_own_headers(relayed).items():
        response[name.title()] = value
    return response


def to_front(relayed: Relayed) -> FrontResponse | Stream:
    headers = _with_own_headers(relayed)
    if isinstance(relayed, UpstreamResponse) and relayed.status not in (204, 304):
        headers.setdefault("content-length", str(len(relayed.body)))
    encoded = [(name.title().encode(), value.encode("latin-1")) for name, value in headers.items()]
    if isinstance(relayed, UpstreamResponse):
        return FrontResponse(relayed.status, encoded, relayed.body)
    return Stream(relayed.status, encoded, relayed.source)


def with_cache_status(headers: dict[str, str], ours: str) -> dict[str, str]:
    """RFC 9211 lists the caches on a response's way, with the one nearest to the caller last."""
    earlier = headers.get("cache-status")
    return headers | {"cache-status": f"{earlier}, seawall; {ours}" if earlier else f"seawall; {ours}"}


def without_prompt(challenges: str) -> str:
    """A `WWW-Authenticate` value that programs can still read, but that makes no browser ask for a login."""
    return _BROWSER_SCHEMES.sub(r"\1\2x-\3", challenges)


def _with_own_headers(relayed: Relayed) -> dict[str, str]:
    headers = relayed.headers | SECURITY_HEADERS
    headers["cache-control"] = _private(headers.get("cache-control") or "no-store")
    if "www-authenticate" in headers:
        headers["www-authenticate"] = without_prompt(headers["www-authenticate"])
    if isinstance(relayed, StreamedResponse):
        headers["x-accel-buffering"] = "no"  # nginx would hold a stream's events until its buffer is full.
    return headers


@lru_cache(maxsize=256)
def _private(cache_control: str) -> str:
    """The response was fetched with a token, so no cache between the relay and its caller may share it."""
    directives = parse_http_list(cache_control)
    return ", ".join(["private", *(it for it in directives if it and not _SHARED_CACHE_DIRECTIVE.match(it))])


class _Parts:
    """A streamed body for Django.

    It is not a generator, because a generator that is closed before its first part runs no clean-up.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self.close = source.close

    def read(self) -> bytes:
        return SYNC.run(self._source.read())


class _SyncParts(_Parts):
    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")


class _AsyncParts(_Parts):
    """Django's own ASGI handler would read a sync iterator to its end before sending anything."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while part := await sync_to_async(self.read, thread_sensitive=False)():
                yield part
        finally:
            self.close()
