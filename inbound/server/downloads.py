"""Sends a response in parts, at the client's pace and no longer than it keeps reading."""

import asyncio
import time

from inbound import events
from inbound.server.async_streams import AsyncIteration
from inbound.server.client_timeouts import ClientTimeout
from inbound.server.disconnects import until_disconnect
from inbound.server.messages import Receive, Send
from inbound.server.streams import Pipe
from inbound.server.transfers import until_shutdown
from seawall.errors import Cancelled
from seawall.http.bodies import Broken, Stream
from seawall.http.front import Head


async def send_stream(head: Head, stream: Stream, receive: Receive, send: Send, timeout: float) -> None:
    # This task is first, or `receive` would invite a body that nobody wants with "100 Continue".
    sending = asyncio.create_task(_send(head, stream, send, ClientTimeout(timeout)))
    # The server drops what is sent to a client that has left, so an endless stream would never learn of it.
    watching = asyncio.create_task(until_disconnect(receive))
    try:
        await until_shutdown(head, asyncio.wait([watching, sending], return_when=asyncio.FIRST_COMPLETED))
        if sending.done():
            sending.result()
    except Cancelled as error:
        if not isinstance(stream.source, Pipe | AsyncIteration):  # Those report it themselves.
            events.cancelled(method=head.method, path=head.path, reason=error.reason.value)
    finally:
        watching.cancel()
        sending.cancel()
        stream.source.close()


async def _send(head: Head, stream: Stream, send: Send, budget: ClientTimeout) -> None:
    """Returning before the last message makes the server close the connection."""

    async def offer(size: int, **message: object) -> None:
        started = time.monotonic()
        async with asyncio.timeout(budget.left):
            await send(message)
        budget.record(time.monotonic() - started, size)

    try:
        await offer(0, type="http.response.start", status=stream.status, headers=stream.headers)
        while part := await stream.source.read():
            await offer(len(part), type="http.response.body", body=part, more_body=True)
            await asyncio.sleep(0)  # A quick source and a quick client must not keep the loop to themselves.
        await offer(0, type="http.response.body")
    except TimeoutError:
        events.slow_reader(path=head.path)
    except Broken:
        pass  # The source has reported why.
