"""Sends a request to the upstream now, and gives the caller the real response."""

import hashlib
import json
import uuid

from requests import Response

import outbound
from cache_app import data_cache
from outbound.forwarding import loaded_body, read_part
from relay import calls, events, headers, rewriting
from relay.errors import BadHeader
from relay.incoming import Incoming, Kind
from relay.reads.rules import invalidated_by
from relay.responses import Relayed, StreamedResponse, UpstreamResponse
from relay.rewriting import Replacer
from relay.uploads import Parts
from seawall import Cancelled, cancellation
from seawall.cancellation.io_modes import IOMode
from seawall.http.bodies import Broken

_TAGS_AT_ONCE = 100


async def send(request: Incoming, body: bytes | Parts, io: IOMode) -> Relayed:
    route, sent = request.route, request.forwarded(Kind.DIRECT_READ)
    if not calls.is_utf8(sent):
        raise BadHeader("A header's value must be ASCII or UTF-8.")
    if not request.is_read and (key := headers.idempotency_key(request.sent)):
        sent["idempotency-key"] = _key_for_upstream(request, key)
    if isinstance(body, Parts) and request.length is not None:
        sent["content-length"] = str(request.length)
    changed, result = False, "failed"
    try:
        response = await calls.direct(
            route, request.method, request.target, sent, body, io, request.is_read, request.streams
        )
        changed, result = True, "answered"
    except BaseException as error:
        changed = outbound.may_have_reached(error)
        raise
    finally:
        events.proxied(upstream=route.name, result=result)
        if changed and not request.is_read and route.has_cached_reads:
            await _invalidate_reads(request, io)
    return _relayed(request, response)


def _key_for_upstream(request: Incoming, key: str) -> str:
    """The upstream sees one account. With unchanged keys, one caller could replay another's response."""
    digest = hashlib.sha256(json.dumps([request.route.name, str(request.access.user.user_id), key]).encode())
    return str(uuid.UUID(bytes=digest.digest()[:16], version=4))  # Some upstreams take nothing but a UUID.


async def _invalidate_reads(request: Incoming, io: IOMode) -> None:
    """Before the caller has its response, so that its next read sees its write."""
    tags = list(invalidated_by(request.route.name, request.route.relay, request.target))
    with cancellation.shield():
        for start in range(0, len(tags), _TAGS_AT_ONCE):
            await io.io(data_cache.invalidate, *tags[start : start + _TAGS_AT_ONCE])


def _relayed(request: Incoming, response: Response) -> Relayed:
    route, status = request.route, response.status_code
    if not 200 <= status < 600:
        response.close()
        raise outbound.ConnectionFailed(f"{route.name} answered with the status {status}.", cause="malformed")
    received = route.headers.to_caller(response.headers, decoded=False, direct=True)
    if "transfer-encoding" in response.headers or not received.get("content-length", "0").isdecimal():
        received.pop("content-length", None)
    received = rewriting.with_relay_urls(received, route, request.target, request.mount)
    urls = rewriting.url_replacer(route, status, received, request.mount)
    replacers = list(filter(None, (urls, rewriting.secret_replacer(route, status, received))))
    body = loaded_body(response)
    if request.method == "HEAD":  # It has the length of the body that a GET would bring.
        known = not replacers and "content-length" in received
        return UpstreamResponse(status, received, b"") if known else _streamed(response, received, replacers)
    if body is None:
        return _streamed(response, received, replacers)
    original = body
    for replacer in replacers:
        body = replacer.whole(body)
    received.pop("content-length", None)
    return UpstreamResponse(
        status, received if body == original else rewriting.of_changed_body(received), body
    )


def _streamed(response: Response, received: dict[str, str], replacers: list[Replacer]) -> StreamedResponse:
    own = rewriting.of_changed_body(received) if replacers else received
    return StreamedResponse(response.status_code, own, _Body(response, replacers))


class _Body:
    def __init__(self, response: Response, replacers: list[Replacer]) -> None:
        self._response, self._replacers = response, replacers
        self._ended = loaded_body(response) is not None

    async def read(self) -> bytes:
        while not self._ended:
            try:
                part = await read_part(self._response)
            except (outbound.UpstreamError, Cancelled) as error:
                if isinstance(error, outbound.UpstreamError):
                    events.stream_broken(error=str(error))
                raise Broken from None
            self._ended = not part
            for replacer in self._replacers:
                part = (replacer.feed(part) if part else b"") + (replacer.feed(b"") if self._ended else b"")
            if part:
                return part
        return b""

    def close(self) -> None:
        self._response.close()
