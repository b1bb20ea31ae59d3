"""Sends an event loop's commands over one connection, many at a time and without a thread.

redis-py opens the connection, on a thread, so TLS, passwords and Sentinel work as they do everywhere else.
A loop borrows it only while replies are due. So a loop that lasts for one request, as under WSGI, opens no
connection and has none to close.
"""

import asyncio
import ssl
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from redis.exceptions import TimeoutError

READ_SIZE = 64 * 1024  # More than a TLS record, so no decrypted bytes wait where the loop cannot see them.

_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Unanswered(Exception):
    """The connection broke, or Redis replied with an error. redis-py knows what to do about either."""


def socket_of(connection: Any) -> Any:
    """The socket of a redis-py connection, or None if it is not connected. There is no public way to it."""
    return getattr(connection, "_sock", None)


class Pipeline:
    """Commands in flight on one borrowed connection.

    It calls `give_back` as soon as every command has its reply, or the connection has failed.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, connection: Any, give_back: Callable[[], object]
    ) -> None:
        self.connection = connection
        self._loop = loop
        self._give_back = give_back
        self._socket = socket_of(connection)
        self._descriptor: int = self._socket.fileno()
        self._timeout: float = self._socket.gettimeout()
        self._unsent = bytearray()
        self._unread = bytearray()
        self._written = 0
        # Each item is the future of a reply, and the value that `_written` reaches once its command is sent.
        self._replies: deque[tuple[asyncio.Future[Any], int]] = deque()
        self._waits_to_write = False
        self._moved_at = monotonic()
        self._socket.settimeout(0)
        self._timer = loop.call_later(self._timeout, self._check_progress)
        loop.add_reader(self._descriptor, self._read)

    def send(self, command: bytes) -> asyncio.Future[Any]:
        """The command's reply. Cancelling the future does not take the command back."""
        if not self._unsent:
            self._loop.call_soon(self._write)  # The commands of one turn of the loop share a system call.
        self._unsent += command
        reply = self._loop.create_future()
        self._replies.append((reply, self._written + len(self._unsent)))
        return reply

    def _write(self) -> None:
        if not self._unsent:
            return
        try:
            sent = self._socket.send(self._unsent)
        except _NOT_READY:
            sent = 0
        except OSError:
            self._fail(Unanswered)
            return
        del self._unsent[:sent]
        # A frozen server's kernel still takes bytes, so later commands must not extend the first one's time.
        if sent and self._written < self._replies[0][1]:
            self._moved_at = monotonic()
        self._written += sent
        if self._unsent and not self._waits_to_write:
            self._loop.add_writer(self._descriptor, self._write)
        elif self._waits_to_write and not self._unsent:
            self._loop.remove_writer(self._descriptor)
        self._waits_to_write = bool(self._unsent)

    def _read(self) -> None:
        try:
            received = self._socket.recv(READ_SIZE)
        except _NOT_READY:
            return
        except OSError:
            received = b""
        if not received:
            self._fail(Unanswered)
            return
        self._moved_at = monotonic()
        self._unread += received
        try:
            while self._unread:
                value, end = _parse(self._unread, 0)
                del self._unread[:end]
                if (reply := self._replies.popleft()[0]).cancelled():
                    continue
                if value is Unanswered:
                    reply.set_exception(Unanswered())
                else:
                    reply.set_result(value)
        except _Incomplete:
            return
        except (ValueError, IndexError):  # These bytes are not the reply to a command.
            self._fail(Unanswered)
            return
        if not self._replies:
            self._socket.settimeout(self._timeout)
            self._end(broken=bool(self._unsent))  # Redis can refuse a command before it has all of it.

    def _check_progress(self) -> None:
        # The loop itself may have been busy for that long, which says nothing about Redis.
        self._write()
        if self._replies:
            self._read()
        if not self._replies:
            return
        if (left := self._moved_at + self._timeout - monotonic()) > 0:
            self._timer = self._loop.call_later(left, self._check_progress)
        else:
            self._fail(lambda: TimeoutError("Timeout waiting for a reply"))

    def _fail(self, error: Callable[[], Exception]) -> None:
        while self._replies:
            if not (reply := self._replies.popleft()[0]).cancelled():
                reply.set_exception(error())
        self._end(broken=True)

    def _end(self, broken: bool) -> None:
        self._unsent.clear()
        self._timer.cancel()
        self._loop.remove_reader(self._descriptor)
        if self._waits_to_write:
            self._loop.remove_writer(self._descriptor)
        # Disconnect only after the loop has dropped the descriptor, since another socket may reuse it.
        if broken:
            self.connection.disconnect()
        self._give_back()


class _Incomplete(Exception):
    pass


def _parse(data: bytearray, start: int) -> tuple[Any, int]:
    """The RESP2 value at `start`, and where it ends. An error reply gives the class `Unanswered`."""
    line_end = data.find(b"\r\n", start)
    if line_end < 0:
        raise _Incomplete
    kind, line, end = chr(data[start]), data[start + 1 : line_end], line_end + 2
    if kind in "+-":
        return bytes(line) if kind == "+" else Unanswered, end
    number = int(line)
    if kind == ":":
        return number, end
    if number < 0:
        return None, end
    if kind == "$":
        if len(data) < end + number + 2:
            raise _Incomplete
        return bytes(data[end : end + number]), end + number + 2
    items = []
    for _ in range(number):
        item, end = _parse(data, end)
        items.append(item)
    return items, end
