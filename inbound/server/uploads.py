"""Reads a request's body from an ASGI server, in parts or whole, and refuses one that is incomplete."""

import asyncio
import time
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import IO

from django.conf import settings

from inbound import refusals
from inbound.server.capacity import Capacity
from inbound.server.client_timeouts import ClientTimeout
from inbound.server.messages import Message, Receive, declared_length
from inbound.server.transfers import until_shutdown
from seawall.errors import Cancelled, Reason
from seawall.http.front import Head

KEPT_IN_MEMORY = 256 * 1024
READ_AHEAD = 256 * 1024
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
    """Raises `Rejection` if the announced body is too large, before any of it is read."""
    length = declared_length(head)
    if length > limit:
        raise refusals.too_large(limit)
    return length > 0 or "transfer-encoding" in head.headers


class Upload:
    """A request's body as the client sends it. The client is slowed down while nobody reads."""

    def __init__(self, head: Head, http_version: str, receive: Receive, timeout: float) -> None:
        self.refusal: refusals.Rejection | None = None
        self._receive = receive
        self._timeout = timeout
        self._budget = ClientTimeout(timeout)
        self._missing = declared_length(head)
        is_chunked = "transfer-encoding" in head.headers
        # Versions after HTTP/1 need not announce a body.
        self.is_expected = self._missing > 0 or is_chunked or not http_version.startswith("1")
        # uvicorn's httptools protocol loses the body of such a request, and presents it as empty.
        self.may_be_lost = self.is_expected and ("upgrade" in head.headers or head.method == "CONNECT")
        if is_chunked and self.may_be_lost:
            self._missing = max(self._missing, 1)
        self._unread = b""
        self._has_left = False
        self._receiving = asyncio.Lock()
        self._was_read = asyncio.Event()
        self._ended = asyncio.Event()
        if not self.is_expected:
            self._ended.set()

    async def read(self) -> bytes:
        """For a deferred response. `Cancelled` gets past its error handling, and `refusal` has the cause."""
        try:
            return await self.next_part()
        except refusals.Rejection:
            raise Cancelled(Reason.ABANDONED) from None

    async def next_part(self) -> bytes:
        """Nothing at the end of a whole body. Raises `Rejection`, and does so again at each later call."""
        await self.wait_for_part()
        part, self._unread = self._unread, b""
        self._was_read.set()
        return part

    async def wait_for_part(self) -> None:
        """Return once `next_part` would not have to wait, or raise `Rejection`."""
        while not self._unread and not self._ended.is_set():
            started = time.monotonic()
            try:
                async with asyncio.timeout(self._budget.left):
                    await self._receive_part(unless_holding=1)
            except TimeoutError:
                self._refuse(refusals.too_slow())
            self._budget.record(time.monotonic() - started, len(self._unread))
        if self.refusal:
            raise self.refusal

    async def receive_after(self) -> Message:
        """`receive` for whoever watches for a disconnect, who must not take a part of the body."""
        await self._ended.wait()
        return {"type": "http.disconnect"} if self._has_left else await self._receive()

    async def receive_past(self) -> Message:
        """`receive_after` for a response that has started, and so has no deadline.

        A server reports a disconnect only after the body that came before it, and nobody may ever read
        that. So read a little ahead, and drop the body if it then lies unread for the client timeout.
        """
        while not self._ended.is_set():
            await self._receive_part(unless_holding=READ_AHEAD)
            if len(self._unread) >= READ_AHEAD and not self._ended.is_set():
                self._was_read.clear()
                try:
                    async with asyncio.timeout(self._timeout):
                        await self._was_read.wait()
                except TimeoutError:
                    self._refuse(refusals.too_slow())
        return await self.receive_after()

    def close(self) -> None:
        pass

    async def _receive_part(self, *, unless_holding: int) -> None:
        async with self._receiving:
            if self._ended.is_set() or len(self._unread) >= unless_holding:
                return
            message = await self._receive()
            self._has_left = message["type"] == "http.disconnect"
            part = message.get("body", b"")
            self._unread += part
            self._missing -= len(part)
            if not message.get("more_body"):
                self._ended.set()
                if self._has_left or self._missing > 0:
                    self._refuse(refusals.incomplete_body())

    def _refuse(self, refusal: refusals.Rejection) -> None:
        refusal.closes_connection = True  # The server might take the rest of the body for a request.
        self.refusal, self._unread = self.refusal or refusal, b""
        self._ended.set()


async def receive_body(head: Head, upload: Upload, capacity: Capacity, *, may_wait: bool = True) -> Body:
    """Raises `Rejection`, or `Cancelled` at a shutdown."""
    uploading = announces_body(head, capacity.settings.max_body)
    body = Body(capacity.settings.max_body)
    if not upload.is_expected:
        return body
    has_place = uploading and may_wait and capacity.uploads.acquire(blocking=False)
    try:
        if has_place or (may_wait and not uploading):
            await until_shutdown(head, _fill(body, upload))
        else:  # Slow uploads must not lock out the bodies that have arrived already.
            await _fill_at_once(body, upload, capacity)
    except BaseException:
        body.close()
        raise
    finally:
        if has_place:
            capacity.uploads.release()
    return body


async def _fill_at_once(body: Body, upload: Upload, capacity: Capacity) -> None:
    try:
        async with asyncio.timeout(AT_ONCE):
            await _fill(body, upload)
    except TimeoutError:
        raise capacity.overloaded("uploads hold three quarters of the places") from None


async def _fill(body: Body, upload: Upload) -> None:
    while part := await upload.next_part():
        body.add(part)
