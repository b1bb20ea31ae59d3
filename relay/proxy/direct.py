"""Sends a request to the upstream now, and gives the caller the real response."""

from collections.abc import Mapping
from dataclasses import replace

from requests import Response

import outbound
from cache_app.operations import literal_cache
from outbound.forwarding import loaded_body, read_part
from relay import events
from relay.admission.request import Incoming
from relay.errors import BadHeader
from relay.messages import rewriting
from relay.messages.bodies import Gunzipped, Parts, Replaced
from relay.messages.responses import Relayed, StreamedResponse, UpstreamResponse, with_cache_status
from relay.proxy import calls
from relay.reads.keys import invalidated_by
from seawall import Cancelled, cancellation
from seawall.cancellation.io_modes import IOMode
from seawall.http.bodies import Broken, Source

_TAGS_AT_ONCE = 100


async def send(request: Incoming, body: bytes | Parts, io: IOMode) -> Relayed:
    route, sent = request.route, request.forwarded
    if not calls.is_utf8(sent):
        raise BadHeader("A header's value must be ASCII or UTF-8.")
    if isinstance(body, Parts) and request.length is not None:
        sent = sent | {"content-length": str(request.length)}
    received: Mapping[str, str] = {}
    changed, result = False, "failed"
    try:
        response = await calls.direct(
            route, request.method, request.target, sent, body, io, request.is_read, request.settings.stream
        )
        received, changed, result = response.headers, True, "answered"
    except BaseException as error:
        changed = outbound.may_have_reached(error)
        raise
    finally:
        events.proxied(upstream=route.name, result=result)
        if changed and not request.is_read and route.has_cached_reads:
            await _invalidate_reads(request, received, io)
    may_repeat = request.is_read and "range" in sent and isinstance(body, bytes)
    if may_repeat and rewriting.is_range_of_rewritten(route, response.status_code, response.headers):
        response.close()
        whole = {name: value for name, value in sent.items() if name not in ("range", "if-range")}
        return await send(replace(request, forwarded=whole), body, io)
    return _relayed(request, response)


async def _invalidate_reads(request: Incoming, received: Mapping[str, str], io: IOMode) -> None:
    """This happens before the caller has its response, so that its next read sees its write."""
    tags = list(invalidated_by(request.route, request.method, request.target, request.forwarded, received))
    with cancellation.shield():
        for start in range(0, len(tags), _TAGS_AT_ONCE):
            await io.io(literal_cache.invalidate, *tags[start : start + _TAGS_AT_ONCE])


def _relayed(request: Incoming, response: Response) -> Relayed:
    route, status, raw = request.route, response.status_code, response.headers
    if not 200 <= status < 600:
        response.close()
        raise outbound.ConnectionFailed(f"{route.name} answered with the status {status}.", cause="malformed")
    received = route.headers.to_caller(status, raw, decoded=False)
    received = rewriting.with_relay_urls(received, route, request.target, request.mount)
    if request.is_read and (route.relay.mode == "durable" or route.has_cached_reads):
        received = with_cache_status(received, "fwd=bypass")
    # Some upstreams compress though nobody asked. Their URLs and secrets must not pass unseen.
    is_gzipped = received.get("content-encoding", "").lower() == "gzip"
    plain = (
        {name: it for name, it in received.items() if name != "content-encoding"} if is_gzipped else received
    )
    urls = rewriting.url_replacer(route, status, plain, request.mount)
    replacers = [each for each in (urls, rewriting.secret_replacer(route, status, plain)) if each]
    body = loaded_body(response)
    has_body = request.method != "HEAD" and status not in (204, 304)
    if body is not None and request.method != "HEAD" and not (is_gzipped and replacers and body):
        original = body
        for replacer in replacers:
            body = replacer.whole(body)
        return UpstreamResponse(
            status, received if body == original else rewriting.of_changed_body(received), body
        )
    source: Source = _Body(response)
    if replacers:
        received = rewriting.of_changed_body(plain)
        source = Gunzipped(source) if is_gzipped and has_body else source
        for replacer in replacers:
            source = Replaced(source, replacer)
    elif (length := raw.get("content-length", "")).isdecimal() and "transfer-encoding" not in raw:
        received = received | {"content-length": length}
        if request.method == "HEAD":  # It has the length of the body that a GET would bring.
            return UpstreamResponse(status, received, b"")
    return StreamedResponse(status, received, source)


class _Body:
    def __init__(self, response: Response) -> None:
        self._response, self._loaded = response, loaded_body(response)
        self.close = response.close

    async def read(self) -> bytes:
        if self._loaded is not None:
            part, self._loaded = self._loaded, b""
            return part
        try:
            return await read_part(self._response)
        except (outbound.UpstreamError, Cancelled) as error:
            if isinstance(error, outbound.UpstreamError):
                events.stream_broken(error=str(error))
            raise Broken from None
