"""Calls on behalf of others, as the relay makes them: exact bytes, no redirects, on a thread or a loop."""

from collections.abc import AsyncIterable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Unpack

from requests import PreparedRequest, Response

from outbound.causes import describe
from outbound.clients.policy_overrides import Overrides, overridden
from outbound.config import Policy
from outbound.pipeline import assembly
from outbound.pipeline.call import Options
from outbound.upstream.addresses import Addresses, join, map_links
from outbound.upstream.client import Client, clients
from outbound.upstream.redaction import Secrets
from outbound.wire.headers import Headers
from outbound.wire.response import BoundedResponse, loaded_body
from seawall.cancellation.io_modes import IOMode

__all__ = [
    "Addresses",
    "Options",
    "addresses_of",
    "describe",
    "forward",
    "is_decoded",
    "join",
    "loaded_body",
    "map_links",
    "read_part",
    "read_whole",
    "secrets_of",
    "status_received",
]


async def forward(
    upstream: str,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes | Iterable[bytes] | AsyncIterable[bytes] | None,
    options: Options,
    io: IOMode,
    **overrides: Unpack[Overrides],
) -> Response:
    """Send a request as it is. `target` is encoded already, and follows the upstream's base URL."""
    client = clients().get(upstream)
    assert client.addresses is not None
    request, url = PreparedRequest(), join(client.addresses.base, target)
    request.method, request.url, request.headers = method, url, Headers.of(headers)
    request.body = body or None  # type: ignore[assignment]
    if isinstance(body, bytes) and (body or method not in ("GET", "HEAD", "OPTIONS")):
        request.headers["Content-Length"] = str(len(body))
    return await assembly.send(client, _policy(client, **overrides), request, options, io)


def addresses_of(upstream: str) -> Addresses:
    addresses = clients().get(upstream).addresses
    assert addresses is not None
    return addresses


def secrets_of(upstream: str) -> Secrets:
    secrets = clients().get(upstream).secrets
    assert secrets is not None
    return secrets


async def read_part(response: Response) -> bytes:
    """The next part of a body for which `loaded_body` gave None, or nothing at its end."""
    assert isinstance(response, BoundedResponse)
    return await response.read_part()


async def read_whole(response: Response) -> bytes:
    return await response.aread() if isinstance(response, BoundedResponse) else response.content or b""


def is_decoded(response: Response) -> bool:
    """Whether the body has lost the Content-Encoding and Content-Length that the headers give."""
    return isinstance(response, BoundedResponse) and response.is_decoded


def status_received(error: BaseException) -> int | None:
    """The final status that had arrived before a call raised `error`, if any."""
    return getattr(error, "status_received", None)


@lru_cache(maxsize=1024)
def _policy(client: Client, **overrides: Any) -> Policy:
    return overridden(client.policy, overrides)
