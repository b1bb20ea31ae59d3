"""Takes in a request's body before the request takes a thread."""

import asyncio
import time
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import IO

from django.conf import settings
from django.core.exceptions import RequestAborted

from inbound import refusals
from inbound.server.capacity import Capacity
from inbound.server.client_timeouts import ClientTimeout
from inbound.server.messages import Receive, declared_length
from inbound.server.transfers import until_shutdown
from seawall.http.front import Head

KEPT_IN_MEMORY = 256 * 1024
AT_ONCE = 0.25  # Seconds.


class _Spool(SpooledTemporaryFile[bytes]):
    def close(self) -> None:
        """Django closes a request's file when its view ends, but a deferred response has yet to read it."""

    def discard(self) -> None:
        super().close()


class Body:
    """Bounded by `server.max_body`, and on disk if it is large."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._file: _Spool | None = None

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size > self._limit:
            raise refusals.too_large(self._limit)
        if chunk:
            if self._file is None:
                self._file = _Spool(KEPT_IN_MEMORY, dir=settings.FILE_UPLOAD_TEMP_DIR)
            self._file.write(chunk)

    def open(self) -> IO[bytes]:
        if self._file is None:
            return BytesIO()
        self._file.seek(0)
        return self._file

    def close(self) -> None:
        if self._file is not None:
            self._file.discard()


def announces_body(head: Head, limit: int) -> bool:
    """Raises `Refusal` if the announced body is too large, before any of it is read."""
    length = declared_length(head)
    if length > limit:
        raise refusals.too_large(limit)
    return length > 0 or "transfer-encoding" in head.headers


def may_have_body(head: Head, http_version: str) -> bool:
    announced = declared_length(head) > 0 or "transfer-encoding" in head.headers
    return announced or not http_version.startswith("1")  # Later versions need not announce a body.


async def receive_body(head: Head, receive: Receive, capacity: Capacity, expected: bool) -> Body:
    """Raises `Refusal`, `RequestAborted` if the client leaves, or `Cancelled` at a shutdown."""
    uploading = announces_body(head, capacity.settings.max_body)
    timeout, has_place = (
        capacity.settings.client_timeout,
        uploading and capacity.uploads.acquire(blocking=False),
    )
    if uploading and not has_place:  # Slow uploads must not lock out the bodies that have arrived already.
        timeout = 0
    body = Body(capacity.settings.max_body)
    if not expected:
        return body
    try:
        if timeout:
            await until_shutdown(head, _fill(body, receive, ClientTimeout(timeout)))
        else:
            await _fill_at_once(body, receive, capacity)
    except BaseException:
        body.close()
        raise
    finally:
        if has_place:
            capacity.uploads.release()
    return body


async def _fill_at_once(body: Body, receive: Receive, capacity: Capacity) -> None:
    try:
        async with asyncio.timeout(AT_ONCE):
            await _fill(body, receive, ClientTimeout(capacity.settings.client_timeout))
    except TimeoutError:
        raise capacity.overloaded("uploads hold three quarters of the places") from None


async def _fill(body: Body, receive: Receive, budget: ClientTimeout) -> None:
    while budget.left > 0:
        started = time.monotonic()
        try:
            async with asyncio.timeout(budget.left):
                message = await receive()
        except TimeoutError:
            break
        if message["type"] == "http.disconnect":
            raise RequestAborted
        chunk = message.get("body", b"")
        body.add(chunk)
        if not message.get("more_body"):
            return
        budget.record(time.monotonic() - started, len(chunk))
    raise refusals.too_slow()
