"""Bounds the bytes of large responses that a process takes in at once. The others wait in their sockets."""

from contextlib import ExitStack

from requests import Response

from outbound.forwarding import read_whole
from relay.access import Route
from seawall.cancellation.io_modes import IOMode
from seawall.config import config
from seawall.limits.semaphore import Semaphore
from seawall.processes.state import per_process

SMALL = 256 * 1024

_permits: per_process[dict[str, Semaphore]] = per_process(dict)


async def read_body(route: Route, response: Response, io: IOMode, held: ExitStack) -> bytes:
    """A body of unknown length counts as large. Each upstream has its own bound, so none delays another."""
    length = response.headers.get("content-length", "")
    if not (length.isdecimal() and len(length) < 20 and int(length) <= SMALL):
        count = max(1, route.relay.max_buffered // route.relay.max_response_size)
        permits = _permits().setdefault(
            route.name, Semaphore(count, queue=config().server.max_waiting + config().server.threads)
        )
        if await permits.acquire_in(io):
            held.callback(permits.release)
    return await read_whole(response)
