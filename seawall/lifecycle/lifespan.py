"""The lifecycle under an ASGI server."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from seawall.lifecycle import current, events

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]


async def answer(receive: Receive, send: Send, clean_up: Callable[[], object] = bool) -> None:
    await receive()
    lifecycle = current.start_web()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await asyncio.wrap_future(lifecycle.finish())
    clean_up()
    await send({"type": "lifespan.shutdown.complete"})


def begin_request(send: Send) -> Send:
    """Call for each request. Returns the `send` to answer it with."""
    lifecycle = current.lifecycle
    if lifecycle is None:
        lifecycle = current.start_web()
        if lifecycle.host.runners:
            events.misfit(
                problem="The server sent no lifespan event, so it will exit without waiting for services. "
                "Turn its lifespan on, and let those events reach Seawall's application"
            )
    return _closing(send) if lifecycle.draining else send


def _closing(send: Send) -> Send:
    """Wrap `send` to add `Connection: close` to the response.

    A stopping server closes idle connections, perhaps just as a client reuses one, so none is left idle.
    """

    async def send_and_close(message: Any) -> None:
        if message["type"] == "http.response.start":
            headers = [header for header in message.get("headers", ()) if header[0].lower() != b"connection"]
            message = {**message, "headers": [*headers, (b"connection", b"close")]}
        await send(message)

    return send_and_close
