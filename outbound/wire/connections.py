"""urllib3's connections and pools, made interruptible. All use of its private methods is in this file."""

import http.client
import io
import socket
from collections.abc import Callable
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError, NameResolutionError, NewConnectionError

from outbound.causes import Phase
from outbound.config import Policy
from outbound.wire import heads, socket_handle
from outbound.wire.connecting import dial
from outbound.wire.keep_alive import ConnectionAge
from outbound.wire.public_addresses import Networks
from seawall.sql import commits


class _Reader(io.RawIOBase):
    """A cut looks like a clean end of headers or body. This makes it an error."""

    def __init__(self, raw: Any, handle: socket_handle.SocketHandle) -> None:
        self._raw = raw
        self._handle = handle
        self.ended = self.is_done = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if self.is_done:
            return 0
        count: int | None = self._raw.readinto(buffer)
        if self._handle.was_cut:
            raise ConnectionAbortedError("the call was stopped")
        self.ended = count == 0
        return count

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Buffer(io.BufferedReader):
    """Notices what http.client passes over: odd line endings, and bytes after the end of the response."""

    def __init__(self, reader: _Reader, handle: socket_handle.SocketHandle) -> None:
        super().__init__(reader)
        self._reader, self._handle = reader, handle
        self.head: list[bytes] | None = None  # The lines of the head that is being read.

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        if self.head is not None:
            self.head.append(line)
        if not line.endswith(b"\r\n"):
            self._handle.is_reusable = False
        return line

    def close(self) -> None:
        self._reader.is_done = True
        if not self.closed and self.peek():
            self._handle.is_reusable = False
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._handle = socket_handle.current.get()
        self._reader = _Reader(self.fp.detach(), self._handle)
        self.fp = self._buffer = _Buffer(self._reader, self._handle)

    def begin(self) -> None:
        super().begin()
        if self._reader.ended:  # http.client takes this for the end of the headers, and of an empty body.
            raise http.client.RemoteDisconnected("the connection was closed within the headers")
        head, self._buffer.head = heads.of_lines(self._buffer.head or []), None
        head.find_framing(self._method == "HEAD")  # type: ignore[attr-defined]
        self._handle.is_reusable &= head.is_reusable
        if head.length == 0 and self.chunked:  # urllib3 would wait for the chunks of a 204 or a 304.
            self._close_conn()  # type: ignore[attr-defined]
        self.chunked, self.chunk_left, self.length = head.is_chunked, None, head.length

    def _read_status(self) -> tuple[str, int, str]:
        # http.client passes over a 100 only. It would take a 103 for the answer, and leave the real
        # one on the connection for the next caller.
        if self._buffer.head:  # The head of an interim response.
            self._handle.is_reusable &= heads.of_lines(self._buffer.head).is_reusable
        self._buffer.head = []
        version, status, reason = super()._read_status()  # type: ignore[misc]
        if status >= 200 and self._handle.progress.phase is Phase.RESPONSE:  # Not a proxy's, to CONNECT.
            self._handle.progress.answered(status)
        return version, 100 if 101 < status < 200 else status, reason


class Connection(HTTPConnection):
    response_class = _Response
    reports_own_writes = True  # For `inbound.server.libraries`.
    handle: "socket_handle.SocketHandle | None" = None
    networks: Networks | None = None
    age: ConnectionAge
    is_spoiled = False  # A body proved undecodable after urllib3 had put its connection back.
    _may_write: Callable[[], bool] | None = None  # Set while a request with `before_send` is written.

    def _new_conn(self) -> socket.socket:
        timeout = self.timeout if isinstance(self.timeout, int | float) else None
        handle = socket_handle.current.get()
        try:
            sock = dial(self._dns_host, self.port, timeout, handle.progress, self.networks)
        except socket.gaierror as error:
            raise NameResolutionError(self.host, self, error) from error
        except TimeoutError as error:
            raise ConnectTimeoutError(self, "timed out while connecting") from error
        except OSError as error:
            raise NewConnectionError(self, str(error)) from error
        try:
            sock.settimeout(timeout)
            handle.hold(sock)
        except BaseException:
            sock.close()
            raise
        self.age, self.is_spoiled = ConnectionAge(), False
        if isinstance(self, HTTPSConnection):
            handle.progress.phase = Phase.TLS
        return sock

    def _tunnel(self) -> None:
        progress = socket_handle.current.get().progress
        progress.phase = Phase.CONNECT
        super()._tunnel()
        progress.phase = Phase.TLS

    def request(self, *args: Any, **kwargs: Any) -> None:
        if self.sock is None:
            self.connect()  # First, so that a failure to connect counts as nothing sent.
        handle = socket_handle.current.get()
        if not handle.repeatable:
            commits.begin_sending()
        handle.progress.phase, self._may_write = Phase.RESPONSE, handle.may_write
        if handle.may_write is None:
            handle.progress.sent = True
        try:
            super().request(*args, **kwargs)
        finally:
            self._may_write = None

    def send(self, data: Any) -> None:
        if self._may_write is None:
            return super().send(data)
        whole = memoryview(data).cast("B")
        for part in (whole[:-1], whole[-1:]) if len(whole) > socket_handle.FITS_IDLE_SOCKET else (whole,):
            if not self._may_write():
                raise socket_handle.Vetoed
            super().send(part)
        return None

    def getresponse(self) -> Any:
        response = super().getresponse()
        self.age.answered(response.headers.get("Keep-Alive"))
        return response


class TLSConnection(Connection, HTTPSConnection):
    pass


class Pool(HTTPConnectionPool):
    ConnectionCls = Connection

    def __init__(self, *args: Any, policy: Policy, public_only: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._policy = policy
        self._networks = policy.allow_networks if public_only else None

    def _get_conn(self, timeout: float | None = None) -> Any:
        connection: Any = super()._get_conn(timeout)
        connection.handle = handle = socket_handle.current.get()
        connection.networks = self._networks
        if connection.sock is not None:
            if connection.is_spoiled or connection.age.is_stale(self._policy, handle.repeatable):
                connection.close()
            else:
                # TLS inside a proxy's TLS is a wrapper around the socket, not a socket.
                handle.hold(getattr(connection.sock, "socket", connection.sock))
        return connection

    def _put_conn(self, conn: Any) -> None:
        if conn is not None and conn.handle is not None:
            used, conn.handle = conn.handle, None
            used.release()
            if used.was_cut or not used.is_reusable:
                conn.close()
        super()._put_conn(conn)


class TLSPool(Pool, HTTPSConnectionPool):
    ConnectionCls = TLSConnection
