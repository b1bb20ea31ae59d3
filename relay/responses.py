"""An upstream's response as the relay holds it, and its conversion into the response for a caller."""

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from asgiref.sync import sync_to_async
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.http import parse_etags, parse_http_date_safe

from seawall.cancellation.io_modes import SYNC
from seawall.http.bodies import Source, Stream
from seawall.http.front import FrontResponse

SECURITY_HEADERS = {
    # The admin shares this origin. The sandbox gives the body an origin of its own and no scripts.
    "content-security-policy": "sandbox; default-src 'none'",
    "x-content-type-options": "nosniff",
}
_UNLESS_SET = {"cache-control": "private, no-store"}


class UpstreamResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class StreamedResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    source: Source


Relayed: TypeAlias = UpstreamResponse | StreamedResponse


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


def conditional(upstream: UpstreamResponse, sent: Mapping[str, str]) -> UpstreamResponse:
    """Return 304 instead if the caller's conditional headers show that it already has this body."""
    if upstream.status != 200:
        return upstream
    if (etags := sent.get("if-none-match")) is not None:
        own = upstream.headers.get("etag", "").removeprefix("W/")
        unchanged = any(etag.removeprefix("W/") in (own, "*") for etag in parse_etags(etags))
    elif since := sent.get("if-modified-since"):
        modified = parse_http_date_safe(upstream.headers.get("last-modified", ""))
        unchanged = modified is not None and modified <= (parse_http_date_safe(since) or -1)
    else:
        return upstream
    if not unchanged:
        return upstream
    kept = {name: value for name, value in upstream.headers.items() if not name.startswith("content-")}
    return UpstreamResponse(304, kept, b"")


def _with_own_headers(relayed: Relayed) -> dict[str, str]:
    # nginx would otherwise hold a stream's events back until its buffer is full.
    unbuffered = {"x-accel-buffering": "no"} if isinstance(relayed, StreamedResponse) else {}
    return _UNLESS_SET | relayed.headers | SECURITY_HEADERS | unbuffered


class _Parts:
    """Not a generator, whose clean-up would not run if the response were closed before its first part."""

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
