"""Sends the relay's requests to upstreams."""

import asyncio
from collections.abc import Mapping

from requests import Response
from requests.utils import default_user_agent

from outbound.forwarding import Options, forward
from relay import buffering
from relay.access import Route
from relay.deliveries.timing import MAX_RATE_WAIT
from relay.uploads import Parts
from seawall.cancellation.io_modes import SYNC, IOMode

# A compressed response is another representation, with its own ETag and byte ranges. If the relay asked for
# one and decoded it, those would no longer fit the body that the caller gets.
_DEFAULTS = {"user-agent": default_user_agent(), "accept": "*/*", "accept-encoding": "identity"}


async def read(
    route: Route, method: str, target: str, headers: Mapping[str, str], body: bytes, io: IOMode, streams: bool
) -> Response:
    """Fetch a response for the cache. With `streams`, a body that may be long is left to be read."""
    if io is not SYNC and not is_utf8(headers):
        return await asyncio.to_thread(SYNC.run, read(route, method, target, headers, body, SYNC, False))
    # An upstream may compress though nobody asked. A range of such a body cannot be decoded.
    options = Options(stream=streams, load_small=True, decode="range" not in headers, is_read=True)
    sent, limit = _with_defaults(route, headers), route.relay.max_response_size
    with buffering.permit(route) as options.on_body:
        return await forward(route.name, method, target, sent, body, options, io, max_response_size=limit)


async def direct(
    route: Route,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes | Parts,
    io: IOMode,
    is_read: bool,
    streams: bool,
) -> Response:
    """Send a request under the upstream's own retry policy, and leave the response's bytes as they are."""
    idle = route.relay.idle_timeout if streams else None
    options = Options(stream=streams, load_small=True, decode=False, idle_timeout=idle, is_read=is_read)
    sent = _with_defaults(route, headers)
    if streams:
        return await forward(route.name, method, target, sent, body, options, io, max_response_size=False)
    with buffering.permit(route) as options.on_body:
        return await forward(
            route.name,
            method,
            target,
            sent,
            body,
            options,
            io,
            max_response_size=route.relay.max_response_size,
        )


async def deliver(
    route: Route,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes,
    io: IOMode,
    in_doubt: bool,
) -> Response:
    """Send a write once. Return as soon as the status arrives, so a broken body cannot hide a success."""
    options = Options(stream=True, max_rate_wait=MAX_RATE_WAIT, fall_back=not in_doubt)
    sent, limit = _with_defaults(route, headers), route.relay.max_response_size
    return await forward(
        route.name, method, target, sent, body, options, io, retry=False, max_response_size=limit
    )


def is_utf8(headers: Mapping[str, str]) -> bool:
    """The async client can send no other bytes in a header."""
    try:
        for value in headers.values():
            value.encode("latin-1").decode()
    except UnicodeError:
        return False
    return True


def _with_defaults(route: Route, headers: Mapping[str, str]) -> dict[str, str]:
    configured = {name.lower() for name in route.upstream.headers}
    return {name: value for name, value in _DEFAULTS.items() if name not in configured} | dict(headers)
