"""urllib3's connections and pools, made interruptible. All use of its private methods is in this file."""

import http.client
import io
import math
import re
import socket
import time
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError, NameResolutionError, NewConnectionError

from outbound.wire import socket_handle
from outbound.wire.connecting import dial
from seawall.config.upstreams import Policy

_KEEP_ALIVE_TIMEOUT = re.compile(r'(?<![^,;\s])timeout\s*=\s*"?([0-9]+(?:\.[0-9]+)?)"?(?![^,;\s])', re.I)


def max_idle_for(keep_alive: str) -> float | None:
    """How long a connection may be idle and still be reused, if this `Keep-Alive` header has a timeout.

    The server's timer starts half a round trip before its answer arrives, and the next request needs
    another half. The margin for that is a second, or half of a timeout that is shorter than two.
    """
    timeouts = map(float, _KEEP_ALIVE_TIMEOUT.findall(keep_alive))
    return min((max(timeout - 1, timeout / 2) for timeout in timeouts), default=None)


class _Reader(io.RawIOBase):
    """A cut looks like a clean end of headers or body. This makes it an error."""

    def __init__(self, raw: Any, handle: socket_handle.SocketHandle) -> None:
        self._raw = raw
        self._handle = handle
        self.ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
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


class _Response(http.client.HTTPResponse):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._reader = _Reader(self.fp.detach(), socket_handle.current.get())
        self.fp = io.BufferedReader(self._reader)

    def begin(self) -> None:
        super().begin()
        if self._reader.ended:  # http.client takes this for the end of the headers, and of an empty body.
            raise http.client.RemoteDisconnected("the connection was closed within the headers")

    def _read_status(self) -> tuple[str, int, str]:
        # http.client passes over a 100 only. It would take a 103 for the answer, and leave the real
        # one on the connection for the next caller.
        version, status, reason = super()._read_status()  # type: ignore[misc]
        return version, 100 if 101 < status < 200 else status, reason


class Connection(HTTPConnection):
    response_class = _Response
    handle: "socket_handle.SocketHandle | None" = None
    opened_at = 0.0
    answered_at = 0.0
    max_idle = math.inf  # Until the server announces a timeout.

    def _new_conn(self) -> socket.socket:
        timeout = self.timeout if isinstance(self.timeout, int | float) else None
        try:
            sock = dial(self._dns_host, self.port, timeout)
        except socket.gaierror as error:
            raise NameResolutionError(self.host, self, error) from error
        except TimeoutError as error:
            raise ConnectTimeoutError(self, "timed out while connecting") from error
        except OSError as error:
            raise NewConnectionError(self, str(error)) from error
        try:
            sock.settimeout(timeout)
            socket_handle.current.get().hold(sock)
        except BaseException:
            sock.close()
            raise
        self.opened_at, self.max_idle = time.monotonic(), math.inf
        return sock

    def request(self, *args: Any, **kwargs: Any) -> None:
        if self.sock is None:
            self.connect()  # First, so that a failure to connect counts as nothing sent.
        socket_handle.current.get().progress.sent = True
        super().request(*args, **kwargs)

    def getresponse(self) -> Any:
        response = super().getresponse()
        # Idle time counts from here: the server may have sent the whole body, however late it is read.
        self.answered_at = time.monotonic()
        if (max_idle := max_idle_for(response.headers.get("Keep-Alive", ""))) is not None:
            self.max_idle = max_idle
        return response


class TLSConnection(Connection, HTTPSConnection):
    pass


class Pool(HTTPConnectionPool):
    ConnectionCls = Connection

    def __init__(self, *args: Any, policy: Policy, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._policy = policy

    def _get_conn(self, timeout: float | None = None) -> Any:
        connection: Any = super()._get_conn(timeout)
        connection.handle = handle = socket_handle.current.get()
        if connection.sock is not None:
            if self._is_stale(connection, handle.repeatable):
                connection.close()
            else:
                # TLS inside a proxy's TLS is a wrapper around the socket, not a socket.
                handle.hold(getattr(connection.sock, "socket", connection.sock))
        return connection

    def _is_stale(self, connection: Connection, repeatable: bool) -> bool:
        now = time.monotonic()
        if now - connection.opened_at > self._policy.connection_lifetime:  # A new one sees changes in DNS.
            return True
        # A server may close an idle connection while a request is on its way, and then nobody knows whether
        # the request was read. One that cannot be repeated must allow for a timeout that was not announced.
        idle = now - connection.answered_at
        return idle >= connection.max_idle or (not repeatable and idle >= self._policy.max_idle_before_write)

    def _put_conn(self, conn: Any) -> None:
        if conn is not None and conn.handle is not None:
            used, conn.handle = conn.handle, None
            used.release()
            if used.was_cut:
                conn.close()
        super()._put_conn(conn)


class TLSPool(Pool, HTTPSConnectionPool):
    ConnectionCls = TLSConnection
