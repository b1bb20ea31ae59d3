"""Calls on behalf of others, as the relay makes them: exact bytes, no redirects, on a thread or a loop."""

from collections.abc import AsyncIterable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Unpack

from requests import PreparedRequest, Response

from outbound.causes import describe
from outbound.clients.policy_overrides import Overrides, overridden
from outbound.config import Network, Policy, TLSConfig, config
from outbound.pipeline import assembly
from outbound.pipeline.call import Options
from outbound.upstream.addresses import Addresses, join, map_links
from outbound.upstream.client import Client, clients
from outbound.upstream.redaction import Secrets
from outbound.wire.headers import Headers
from outbound.wire.public_addresses import is_allowed as is_public
from outbound.wire.response import BoundedResponse, loaded_body
from seawall.cancellation.io_modes import IOMode
from seawall.processes.state import per_process

__all__ = [
    "Addresses",
    "Options",
    "addresses_of",
    "call_stranger",
    "describe",
    "forward",
    "is_decoded",
    "is_public",
    "join",
    "loaded_body",
    "map_links",
    "read_part",
    "read_start",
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


async def call_stranger(
    name: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes,
    timeout: float,
    networks: tuple[Network, ...],
    io: IOMode,
) -> Response:
    """POST once to a URL that a user chose. Only public addresses and `networks` are dialled.

    There is no breaker, retry or client certificate. `name` stands for all such calls in events.
    """
    request, key = PreparedRequest(), (name, timeout, networks)
    request.method, request.url, request.body = "POST", url, body
    request.headers = Headers.of({**headers, "Content-Length": str(len(body))})
    if (client := _strangers().get(key)) is None:
        # A short lifetime, because with many hosts the idle connections would use up the descriptors.
        policy = Policy(
            public_only=True, allow_networks=networks, total_timeout=timeout, connection_lifetime=2
        )
        own = {"pipeline": ("total_timeout",), "tls": TLSConfig(ca=config().outbound.tls.ca)}
        client = _strangers().setdefault(
            key, Client(name, policy.model_copy(update=own), "webhooks.endpoints")
        )
    return await assembly.send(client, client.policy, request, Options(stream=True, decode=False), io)


_strangers: per_process[dict[tuple[Any, ...], Client]] = per_process(dict)


async def read_start(response: Response, size: int) -> bytes:
    """Up to `size` bytes of a body, of which the rest is never read."""
    start = loaded_body(response)
    if start is None:
        start = b""
        while len(start) < size and (part := await read_part(response)):
            start += part
    return start[:size]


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
