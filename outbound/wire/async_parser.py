"""Reads responses on the event loop, in place of aiohttp's parser.

That one refuses much that `session()` accepts, and it drops a status that came in one read with an error.
"""

import re
from collections.abc import Callable

from outbound.wire import heads
from outbound.wire.aiohttp_internals import Message, RawProtocol
from outbound.wire.checked_writes import CheckedTransport
from outbound.wire.heads import Head, Malformed

_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]+)\s*(?:;.*)?", re.DOTALL)
_NEXT_CHUNK = re.compile(rb"\r\n(0*[1-9A-Fa-f][0-9A-Fa-f]{0,7})\r\n")
_EMPTY_LINES = (b"\r\n", b"\n")


class EndedEarly(ConnectionError):
    """The peer closed the connection before the end of the response."""


async def parse(connection: RawProtocol) -> tuple[Message, "Body"]:
    is_reusable = True
    while (head := await _read_head(connection)).is_interim:
        is_reusable &= head.is_reusable
    head.is_reusable &= is_reusable
    head.find_framing(connection.is_head_request)
    return Message(head.status, head.reason, head.headers), Body(connection, head)


async def _read_head(connection: RawProtocol) -> Head:
    if not connection.unread:
        await connection.receive()
    if found := heads.well_formed(connection.unread):
        head, size = found
        connection.unread = connection.unread[size:]
        _note_status(connection, head.status)
        return head
    if not (line := await _read_line(connection)):
        raise EndedEarly
    _note_status(connection, heads.status_of(line)[0])
    lines = [line]
    while line not in _EMPTY_LINES:
        if len(lines) > heads.MAX_LINES:
            raise Malformed("too many headers")
        if not (line := await _read_line(connection)):
            raise EndedEarly
        lines.append(line)
    return heads.of_lines(lines)


def _note_status(connection: RawProtocol, status: int) -> None:
    if status >= 200 and connection.on_status:
        connection.on_status(status)


async def _read_line(connection: RawProtocol) -> bytes:
    """The next line with its ending, or what is left if the connection ends first."""
    while not (end := connection.unread.find(b"\n", 0, heads.MAX_LINE) + 1):
        if len(connection.unread) >= heads.MAX_LINE:
            raise Malformed("a line is too long")
        if not await connection.receive():
            return _take(connection, len(connection.unread))
    return _take(connection, end)


def _take(connection: RawProtocol, size: int) -> bytes:
    taken, connection.unread = connection.unread[:size], connection.unread[size:]
    return taken


class Body:
    """A response's body without its framing. It has the methods that aiohttp calls on a `StreamReader`."""

    def __init__(self, connection: RawProtocol, head: Head) -> None:
        self._connection: RawProtocol | None = connection
        self._head = head
        self._left = 0 if head.is_chunked else head.length  # Of the body, or of the current chunk.
        self._is_in_chunk = False
        self._whole = b""
        self._error: BaseException | None = None
        self._release: Callable[[], object] | None = None

    def on_eof(self, release: Callable[[], object]) -> None:
        self._release = release

    def exception(self) -> BaseException | None:
        return self._error

    def set_exception(self, error: BaseException, *_: object) -> None:
        """aiohttp calls this when the response is closed."""
        self._error = error
        if self._connection is not None:
            self._connection.set_exception(error)

    def take_if_complete(self) -> None:
        """Free the connection now if the body came with the head, even if nobody is going to read it."""
        connection, length = self._connection, self._head.length
        if connection is not None and length is not None and length <= len(connection.unread):
            self._whole = _take(connection, length)
            self._end(connection)

    async def read(self) -> bytes:
        """Whatever has arrived, as soon as anything has. Nothing at the end."""
        if self._error is not None:
            raise self._error
        if (connection := self._connection) is None:
            whole, self._whole = self._whole, b""
            return whole
        if self._left == 0 and self._head.is_chunked:
            self._left = await self._start_chunk(connection)
        if self._left == 0 or not (connection.unread or await connection.receive()):
            if self._left:
                raise EndedEarly
            self._end(connection)
            return b""
        if self._left is None:
            return _take(connection, len(connection.unread))
        return self._take_parts(connection, self._left)

    def _take_parts(self, connection: RawProtocol, left: int) -> bytes:
        """Chunks that have arrived together are joined, since they may be tiny."""
        data, start, parts = connection.unread, 0, []
        while True:
            parts.append(part := data[start : start + left])
            start, left = start + len(part), left - len(part)
            if left or not self._head.is_chunked or not (found := _NEXT_CHUNK.match(data, start)):
                break
            start, left = found.end(), int(found[1], 16)
        connection.unread, self._left = data[start:], left
        return b"".join(parts)

    async def _start_chunk(self, connection: RawProtocol) -> int:
        """Return the next chunk's size. After the last one, pass over the trailers."""
        if self._is_in_chunk:
            while len(connection.unread) < 2:
                if not await connection.receive():
                    raise EndedEarly
            self._head.is_reusable &= _take(connection, 2) == b"\r\n"
        self._is_in_chunk = True
        if not (line := await self._line(connection)):
            raise EndedEarly
        if (found := _CHUNK_SIZE.fullmatch(line)) is None:
            raise Malformed("not the size of a chunk")
        if not (size := int(found[1], 16)):
            while await self._line(connection) not in (*_EMPTY_LINES, b""):
                pass
        return size

    async def _line(self, connection: RawProtocol) -> bytes:
        line = await _read_line(connection)
        self._head.is_reusable &= line.endswith(b"\r\n")
        return line

    def _end(self, connection: RawProtocol) -> None:
        release, self._release, self._connection = self._release, None, None
        connection.end_response(self._head.is_reusable)
        if isinstance(connection.transport, CheckedTransport):
            connection.transport = connection.transport.transport
        if release is not None:
            release()
