"""Sends the relay's requests to upstreams."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import lru_cache
from typing import Self

from requests import Response
from requests.utils import default_user_agent

from outbound.forwarding import Options, forward
from relay.config import config
from relay.deliveries.timing import MAX_RATE_WAIT
from relay.messages.bodies import Parts
from relay.routes import Route
from seawall.cancellation.io_modes import ASYNC, SYNC, IOMode
from seawall.limits.semaphore import Semaphore
from seawall.processes.state import per_process

SMALL_BODY_SIZE = 256 * 1024

# A compressed response is another representation, with its own ETag and byte ranges. If the relay asked for
# one and decoded it, those would no longer fit the body that the caller gets.
_DEFAULTS = {"user-agent": default_user_agent(), "accept": "*/*", "accept-encoding": "identity"}

# By upstream, so that none delays another.
_permits: per_process[dict[str, Semaphore]] = per_process(dict)
_counting = threading.Lock()


class Buffering:
    """Bounds the large responses that a process takes in at once. The others wait in their sockets.

    Several blocks may use one, on any threads. Its permit is kept until the last of them ends.
    """

    def __init__(self, route: Route) -> None:
        self._route, self._overflowed = route, False
        self._held: Semaphore | None = None
        self._blocks = 0

    async def __call__(self, received: int) -> None:
        """The `Options.on_body` of one call. It waits for a permit once the body proves large."""
        if received <= SMALL_BODY_SIZE or self._held or self._overflowed:
            return
        relay = self._route.relay
        count = max(1, relay.max_buffered // relay.max_response_size)
        permits = _permits().setdefault(self._route.name, Semaphore(count, config().server.max_waiting))
        if not await permits.acquire_in(ASYNC):
            self._overflowed = True
            return
        with _counting:
            if self._blocks and not self._held:
                self._held = permits
                return
        permits.release()  # A hedged attempt has outlived its call, or another attempt has a permit.

    def __enter__(self) -> Self:
        with _counting:
            self._blocks += 1
        return self

    def __exit__(self, *_: object) -> None:
        with _counting:
            self._blocks -= 1
            if self._blocks or not (held := self._held):
                return
            self._held = None
        held.release()


async def read(
    route: Route,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes,
    io: IOMode,
    streams: bool,
    buffering: Buffering,
) -> Response:
    """Fetch a response for the cache. With `streams`, a body that may be long is left to be read."""
    if io is not SYNC and not is_utf8(headers):
        return await asyncio.to_thread(
            SYNC.run, read(route, method, target, headers, body, SYNC, False, buffering)
        )
    options = Options(stream=streams, load_small=True, is_read=True)
    sent, limit = _with_defaults(route, headers), route.relay.max_response_size
    with buffering as options.on_body:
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
    sent, limit = _with_defaults(route, headers), not streams and route.relay.max_response_size
    with nullcontext() if streams else Buffering(route) as options.on_body:
        return await forward(route.name, method, target, sent, body, options, io, max_response_size=limit)


async def deliver(
    route: Route,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes,
    io: IOMode,
    in_doubt: bool,
    before_send: Callable[[], object],
) -> Response:
    """Send a write once. Return as soon as the status arrives, so a broken body cannot hide a success."""
    options = Options(
        stream=True, max_rate_wait=MAX_RATE_WAIT, fall_back=not in_doubt, before_send=before_send
    )
    # Deliveries pace themselves in an outage. If a few bad ones opened the circuit, they would hold up the
    # good ones, and the reads. Only a move to a fallback needs that.
    options.count_errors, options.adapts = bool(route.upstream.fallback_urls), False
    sent, limit = _with_defaults(route, headers), route.relay.max_response_size
    return await forward(
        route.name, method, target, sent, body, options, io, retry=False, max_response_size=limit
    )


def is_utf8(headers: Mapping[str, str]) -> bool:
    """The async client can send no other bytes in a header."""
    try:
        " ".join(headers.values()).encode("latin-1").decode()
    except UnicodeError:
        return False
    return True


def _with_defaults(route: Route, headers: Mapping[str, str]) -> dict[str, str]:
    return {**_defaults(route), **headers}


@lru_cache(maxsize=1024)
def _defaults(route: Route) -> dict[str, str]:
    configured = {name.lower() for name in route.upstream.headers}
    return {name: value for name, value in _DEFAULTS.items() if name not in configured}
