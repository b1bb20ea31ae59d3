"""Bounds the bytes of large responses that a process takes in at once. The others wait in their sockets."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager

from relay.access import Route
from seawall.cancellation.io_modes import ASYNC
from seawall.config import config
from seawall.limits.semaphore import Semaphore
from seawall.processes.state import per_process

SMALL = 256 * 1024

# By upstream, so that none delays another.
_permits: per_process[dict[str, Semaphore]] = per_process(dict)


@contextmanager
def permit(route: Route) -> Iterator[Callable[[int], Awaitable[None]]]:
    """Yields an `Options.on_body` for one call, which waits for a permit once a body proves large."""
    asked = False

    async def on_body(received: int) -> None:
        nonlocal asked
        if received > SMALL and not asked:
            asked, count = True, max(1, route.relay.max_buffered // route.relay.max_response_size)
            permits = _permits().setdefault(route.name, Semaphore(count, config().server.max_waiting))
            if await permits.acquire_in(ASYNC):
                held.callback(permits.release)

    with ExitStack() as held:
        yield on_body
