"""Serves an admitted request. It is written once, for a request thread and for the event loop."""

from collections.abc import Awaitable, Callable
from functools import partial

from rest_framework.exceptions import APIException

import outbound
from relay import direct, events, responses, uploads
from relay.errors import Refusal
from relay.incoming import Incoming, Kind
from relay.reads import fetching
from relay.responses import Relayed, UpstreamResponse
from seawall import problems
from seawall.cancellation.io_modes import ASYNC, IOMode
from seawall.errors import Unavailable
from seawall.http.bodies import Source, Stream
from seawall.http.deferred import Deferred
from seawall.http.front import FrontResponse

Work = Callable[[Source, IOMode], Awaitable[Relayed]]


async def call_upstream(request: Incoming, source: Source, io: IOMode) -> Relayed:
    """Serve a read or a direct write."""
    limit = request.route.relay.delivery.max_body_size
    body: bytes | uploads.Parts
    if request.streams and request.length is None and request.kind is Kind.DIRECT_WRITE:
        body = uploads.Parts(b"", source)  # Its parts may come at any pace, so none is held back.
    elif request.streams:
        body = await uploads.read_start(source, request.length, limit)
    else:
        body = await uploads.read_whole(source, request.length, limit)
    if request.kind is Kind.CACHED_READ and isinstance(body, bytes):
        try:
            if read := await fetching.read(request, body, io):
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


def deferred(request: Incoming, work: Work) -> Deferred:
    upstream = request.route.upstream
    is_direct = request.kind in (Kind.DIRECT_READ, Kind.DIRECT_WRITE)
    bounded = bool(upstream.total_timeout and "total_timeout" in upstream.pipeline)
    return Deferred(
        partial(_on_event_loop, request, work), request.is_read, has_own_timeout=is_direct and bounded
    )


async def _on_event_loop(request: Incoming, work: Work, source: Source) -> FrontResponse | Stream:
    """Out here, no DRF and no middleware turns an error into a response."""
    try:
        relayed = await work(source, ASYNC)
    except Refusal as error:
        events.refused(upstream=request.route.name, why=error.default_code)
        relayed = _refused(error)
    except Unavailable as error:
        relayed = _problem(error.status, error.code, error.public_message, error.retry_after)
    return responses.to_front(relayed)


def _write_failed(error: outbound.UpstreamError) -> UpstreamResponse:
    """The caller has to decide whether to send it again."""
    if error.may_have_reached:
        detail = "The write was sent, but no answer came. Check whether it took effect before you repeat it."
    else:
        detail = "The write was not sent, so it is safe to send it again."
    return _problem(
        error.status, error.code, detail, error.retry_after, may_have_reached=error.may_have_reached
    )


def _refused(error: APIException) -> UpstreamResponse:
    return _problem(error.status_code, error.default_code, str(error.detail), getattr(error, "wait", None))


def _problem(
    status: int, code: str, detail: str, retry_after: float | None, **extra: bool
) -> UpstreamResponse:
    response = problems.problem(status, code, detail, retry_after=retry_after, **extra)
    return UpstreamResponse(
        status, {name.lower(): value for name, value in response.items()}, response.content
    )
