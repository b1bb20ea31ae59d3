"""Answers an admitted request. This one path runs on the event loop and on request threads alike."""

from functools import partial

from django.db import InterfaceError, OperationalError

import outbound
from relay import events
from relay.admission.request import Incoming, Kind
from relay.admission.throttle import throttle
from relay.deliveries import receipts
from relay.errors import Refusal
from relay.messages import bodies, responses, rewriting
from relay.messages.responses import Relayed, UpstreamResponse
from relay.proxy import direct
from relay.reads.cache import Lookup
from seawall import problems
from seawall.cancellation.io_modes import ASYNC, IOMode
from seawall.errors import Unavailable
from seawall.http.bodies import Source, Stream
from seawall.http.deferred import Deferred
from seawall.http.front import FrontResponse
from seawall.interfaces.api.errors import exception_handler


async def respond(request: Incoming, source: Source, io: IOMode, lookup: Lookup | None = None) -> Relayed:
    """Serve the request. For a cached read without a body, pass the `lookup` if one was already made."""
    if not throttle().try_acquire(request.access):
        await io.io(throttle().admit, request.access)
    sent = await _read_body(request, source)
    body = _with_upstream_urls(request, sent)
    if request.kind is Kind.DELIVERY:
        assert isinstance(sent, bytes)
        assert isinstance(body, bytes)
        return await receipts.accept(request, sent, body, io)
    if request.kind is Kind.CACHED_READ and isinstance(body, bytes):
        try:
            if read := await (lookup if lookup and not body else Lookup(request, body)).read(io):
                return read.for_caller(request)
        except outbound.ResponseTooLarge:
            if request.method != "HEAD":  # The cache asks with GET, but a HEAD needs no body.
                raise
    try:
        return await direct.send(request, body, io)
    except outbound.UpstreamError as error:
        if request.is_read:
            raise
        return _write_failed(error)


def deferred(request: Incoming, lookup: Lookup | None = None) -> Deferred:
    """`respond`, for the server to run on its event loop."""
    upstream = request.route.upstream
    is_direct = request.kind in (Kind.DIRECT_READ, Kind.DIRECT_WRITE)
    bounded = bool(upstream.total_timeout and "total_timeout" in upstream.pipeline)
    return Deferred(partial(_on_event_loop, request, lookup), request.is_read, is_direct and bounded)


async def _on_event_loop(request: Incoming, lookup: Lookup | None, source: Source) -> FrontResponse | Stream:
    """Run `respond`, and turn its errors into responses, since neither DRF nor middleware runs here."""
    try:
        relayed = await respond(request, source, ASYNC, lookup)
    except (Refusal, OperationalError, InterfaceError) as error:
        if isinstance(error, Refusal):
            events.refused(upstream=request.route.name, why=error.default_code)
        relayed = responses.from_django(exception_handler(error, {}))
    except Unavailable as error:
        relayed = responses.from_django(problems.answer(error))
    return responses.to_front(relayed)


async def _read_body(request: Incoming, source: Source) -> bytes | bodies.Parts:
    limit = request.route.relay.delivery.max_body_size
    if request.kind is Kind.DELIVERY or not request.settings.stream:
        return await bodies.read_whole(source, request.length, limit)
    if request.length is None and request.kind is Kind.DIRECT_WRITE:
        return bodies.Parts(b"", source)  # A chunked body may arrive slowly, so each part is sent on at once.
    return await bodies.read_start(source, request.length, limit)


def _with_upstream_urls(request: Incoming, body: bytes | bodies.Parts) -> bytes | bodies.Parts:
    if not body:
        return body
    is_announced = isinstance(body, bodies.Parts) and request.length is not None
    replacer = rewriting.upload_replacer(
        request.route, request.forwarded, request.mount, fixed_length=is_announced
    )
    if replacer is None:
        return body
    if isinstance(body, bodies.Parts):
        return bodies.Parts(b"", bodies.Replaced(body, replacer))
    if (mapped := replacer.whole(body)) != body:
        request.forwarded = rewriting.of_changed_body(request.forwarded)
    return mapped


def _write_failed(error: outbound.UpstreamError) -> UpstreamResponse:
    """Tell the caller whether the failed write may have arrived, so that it can decide about a retry."""
    if reached := error.may_have_reached:
        detail = "The write was sent, but no answer came. Check whether it took effect before you repeat it."
    else:
        detail = "The write was not sent, so it is safe to send it again."
    return responses.from_django(
        problems.problem(
            error.status, error.code, detail, retry_after=error.retry_after, may_have_reached=reached
        )
    )
