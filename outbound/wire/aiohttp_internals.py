"""The private parts of aiohttp's client protocol. tests/outbound/test_odd_responses.py checks them."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from aiohttp import BaseConnector, HttpVersion11
from aiohttp.client_proto import ResponseHandler
from multidict import CIMultiDict, CIMultiDictProxy

READ_AHEAD = 128 * 1024  # A socket is not read while more than this is buffered.


class Message(NamedTuple):
    """What `ClientResponse.start` takes from a parser."""

    code: int
    reason: str
    raw_headers: list[tuple[bytes, bytes]]
    version: Any = HttpVersion11
    headers: Any = CIMultiDictProxy(CIMultiDict())


class RawProtocol(ResponseHandler):
    """A connection that only buffers what arrives, and leaves the reading of a response to `parse`.

    An error of the connection is raised only once the bytes that came before it have been used.
    """

    def __init__(self, parse: "Parse", loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self.unread = b""
        self.is_head_request = False
        self.is_reusable = False  # The reader sets this at the end of a response that was in order.
        self.on_status: Callable[[int], object] | None = None
        self._parse = parse
        self._arrival: asyncio.Future[None] | None = None
        self._failure: BaseException | None = None
        self._has_ended = self._is_answering = self._is_full = False

    @property
    def should_close(self) -> bool:
        return not self.is_reusable or bool(self.unread) or self._failure is not None

    def set_response_params(
        self, *, skip_payload: bool = False, read_timeout: float | None = None, **_: Any
    ) -> None:
        self.is_head_request, self.read_timeout = skip_payload, read_timeout
        self.is_reusable = self._is_answering = False

    def read(self) -> Any:
        return self._parse(self)

    async def receive(self) -> bool:
        """Wait until `unread` has grown. Return False if the peer has closed the connection instead."""
        size = len(self.unread)
        while len(self.unread) == size:
            if self._failure is not None:
                raise self._failure
            if self._has_ended:
                return False
            self._read_on()
            if self._is_answering:  # Before that, aiohttp starts the timeout when the request has left.
                self.start_timeout()
            self._arrival = self._loop.create_future()
            await self._arrival
        return True

    def end_response(self, is_reusable: bool) -> None:
        transport = self.transport
        self.is_reusable = is_reusable and transport is not None and not transport.get_write_buffer_size()
        self.on_status = None
        self._drop_timeout()
        self._read_on()

    def data_received(self, data: bytes) -> None:
        self.unread += data
        self._is_answering = True
        self._wake()
        if self.transport is None:
            return
        if self.is_reusable:  # No request is open, so the next one would take these bytes for its answer.
            self.transport.abort()
        elif len(self.unread) > READ_AHEAD and not self._is_full:
            self._is_full = True
            self.transport.pause_reading()

    def connection_lost(self, exc: BaseException | None) -> None:
        if exc is not None:
            self._salvage()
            self._failure = self._failure or exc
        self._has_ended = True
        super().connection_lost(exc)
        self._wake()

    def set_exception(self, exc: Any, *cause: Any) -> None:
        if not self._has_ended:
            self._failure = self._failure or exc
        self._wake()

    def _salvage(self) -> None:
        """A server may answer and close during an upload. The write then fails before the answer is read."""
        if self.transport is not None and self.transport.get_extra_info("sslcontext") is None:
            with suppress(OSError, AttributeError):
                self.unread += os.read(self.transport.get_extra_info("socket").fileno(), READ_AHEAD)

    def _read_on(self) -> None:
        if self._is_full and self.transport is not None:
            self._is_full = False
            self.transport.resume_reading()

    def _wake(self) -> None:
        self._drop_timeout()
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)


Parse = Callable[[RawProtocol], Awaitable[tuple[Message, Any]]]


def use_parser(connector: BaseConnector, parse: Parse) -> None:
    """`parse` returns a response's head, and the object that becomes its `content`."""
    factory: Any = partial(RawProtocol, parse, asyncio.get_running_loop())
    connector._factory = factory
