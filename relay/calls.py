"""Sends the relay's requests to upstreams."""

from collections.abc import Mapping

from requests import Response
from requests.utils import default_user_agent

from outbound.forwarding import Options, forward
from relay.access import Route
from relay.deliveries.timing import MAX_RATE_WAIT
from seawall.cancellation.io_modes import SYNC, IOMode

# A compressed response is another representation, with its own ETag and byte ranges. If the relay asked for
# one and decoded it, those would no longer fit the body that the caller gets.
_DEFAULTS = {"user-agent": default_user_agent(), "accept": "*/*", "accept-encoding": "identity"}


def get(route: Route, target: str, headers: Mapping[str, str]) -> Response:
    """Send a GET, with the upstream's own retry policy."""
    sent, limit = {**_defaults(route), **headers}, route.relay.max_response_size
    return SYNC.run(forward(route.name, "GET", target, sent, None, Options(), SYNC, max_response_size=limit))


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
    sent, limit = {**_defaults(route), **headers}, route.relay.max_response_size
    return await forward(
        route.name, method, target, sent, body, options, io, retry=False, max_response_size=limit
    )


def _defaults(route: Route) -> dict[str, str]:
    configured = {name.lower() for name in route.upstream.headers}
    return {name: value for name, value in _DEFAULTS.items() if name not in configured}
