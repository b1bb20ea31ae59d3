"""The socket that an attempt is using, as seen by the thread that may have to cut it."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

from outbound.pipeline.progress import Progress

FITS_IDLE_SOCKET = 8 * 1024  # The kernel accepts this many bytes in one write, if its buffer is empty.


class Vetoed(Exception):
    """Carries a veto through urllib3, which would take some errors for the connection's."""


class SocketHandle:
    """Shutting a socket down wakes whoever is blocked on it, which no timeout on single reads can do."""

    def __init__(self, progress: Progress, repeatable: bool, url_is_secret: bool) -> None:
        self.url_is_secret = url_is_secret
        self.progress = progress
        self.repeatable = repeatable
        self.may_write: Callable[[], bool] | None = None  # Set if the call has a `before_send`.
        self.is_reusable = True  # False once the connection has carried anything odd.
        self.was_cut = False
        self.on_release: Callable[[], object] | None = None
        self._descriptor: int | None = None
        self._lock = threading.Lock()

    def hold(self, sock: socket.socket) -> None:
        # A duplicate stays valid while TLS takes the original over, and its number cannot be reused by
        # another thread's socket between a close and our shutdown.
        duplicate = os.dup(sock.fileno())
        with self._lock:
            self._let_go()
            self._descriptor = duplicate
        if self.was_cut:
            self.cut()

    def cut(self) -> None:
        with self._lock:
            self.was_cut = True
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                with (
                    suppress(OSError),
                    socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, descriptor) as sock,
                ):
                    sock.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        """After this no cut reaches the socket, so it can serve another call."""
        with self._lock:
            self._let_go()
            on_release, self.on_release = self.on_release, None
        if on_release is not None:
            on_release()

    def _let_go(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    __del__ = _let_go  # A streamed response may be dropped unread and unclosed.


# urllib3 has no way to pass an argument from a request down to its connection.
current: ContextVar[SocketHandle] = ContextVar("seawall_socket_handle")
