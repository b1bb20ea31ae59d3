"""Sends the relay's requests to upstreams."""

from collections.abc import Mapping

from requests import Request, Response, Session

from outbound import session
from relay.access import Route


def get(route: Route, target: str, headers: Mapping[str, str]) -> Response:
    """Send a GET, with the upstream's own retry policy."""
    client = session(route.name, max_response_size=route.relay.max_response_size)
    return _send(client, Request("GET", target, headers), stream=False)


def write(route: Route, method: str, target: str, headers: Mapping[str, str], body: bytes) -> Response:
    """Send a write once. Return as soon as the status arrives, so a broken body cannot hide a success."""
    client = session(route.name, retry=False, max_response_size=route.relay.max_response_size)
    return _send(client, Request(method, target, headers, data=body), stream=True)


def _send(client: Session, request: Request, *, stream: bool) -> Response:
    prepared = client.prepare_request(request)
    # Use the adapter, because a Session raises on a malformed Location even when it follows no redirects.
    return client.get_adapter(str(prepared.url)).send(prepared, stream=stream)
