"""Response bodies that come in parts, on their way from a request thread to the event loop."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from seawall.cancellation.scopes import Scope
from seawall.errors import Cancelled, Reason
from seawall.http.bodies import Broken, Stream
from seawall.http.front import FrontResponse
from seawall.internals.django import resource_closers

CHUNK = 64 * 1024


def whole_or_stream(status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> FrontResponse | Stream:
    """A large body is sent in parts, so that a client that does not read it can be cut off."""
    return (
        FrontResponse(status, headers, body) if len(body) <= CHUNK else Stream(status, headers, Content(body))
    )


def close_all(closers: list[Callable[[], object]]) -> None:
    for close in closers:
        with suppress(Exception):
            close()


class Content:
    """A large body that is already in memory."""

    def __init__(self, body: bytes) -> None:
        self._rest = memoryview(body)

    async def read(self) -> bytes:
        part, self._rest = self._rest[:CHUNK], self._rest[CHUNK:]
        return bytes(part)

    def close(self) -> None:
        self._rest.release()


class File:
    """A file needs no database connection, so a slow download need not keep its request thread."""

    def __init__(self, response: Any) -> None:
        response.block_size = CHUNK
        self._parts: Iterator[bytes] = iter(response)
        self._closers = resource_closers(response).copy()
        resource_closers(response).clear()

    async def read(self) -> bytes:
        return await asyncio.get_running_loop().run_in_executor(None, next, self._parts, b"")

    def close(self) -> None:
        # Off the loop: closing waits for a read that is still in progress.
        asyncio.get_running_loop().run_in_executor(None, close_all, self._closers)


class Pipe:
    """A sync iterator may use its request's database connection, so it runs with the request's thread.

    The thread stays about one chunk ahead of the client. Small parts that pile up are sent together.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, scope: Scope) -> None:
        self._loop = loop
        self._scope = scope
        self._buffer = bytearray()
        self._ended = self._whole = self._closed = False
        self._writable = threading.Condition(threading.Lock())
        self._readable = asyncio.Event()

    def fill(self, response: Any) -> None:
        """On the request's thread. Raises what the iterator does, and `Cancelled` if the reader has gone."""
        for part in response:
            self._write(part)
        self._whole = True

    def end(self) -> None:
        with self._writable:
            self._ended = True
        self._wake()

    async def read(self) -> bytes:
        while True:
            self._readable.clear()
            with self._writable:
                if part := bytes(self._buffer[:CHUNK]):
                    del self._buffer[:CHUNK]
                    self._writable.notify()
                    return part
                if self._ended:
                    if not self._whole:
                        raise Broken
                    return b""
            await self._readable.wait()

    def close(self) -> None:
        with self._writable:
            self._closed = True
            self._writable.notify()
        if not self._ended:
            self._scope.cancel(Reason.ABANDONED)

    def _write(self, part: bytes) -> None:
        with self._writable:
            self._writable.wait_for(lambda: self._closed or len(self._buffer) < CHUNK)
            if self._closed:
                raise Cancelled(Reason.ABANDONED)
            was_empty = not self._buffer
            self._buffer += part
        if was_empty:
            self._wake()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(self._readable.set)
