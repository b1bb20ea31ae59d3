"""Calls `Options.before_send` at the last moment before each write of a request.

A large write may wait for the peer for any time. So its last byte is held back until the rest has left,
and is checked again: a server does not act on a request that lacks its last byte.
"""

import asyncio
import select
from collections.abc import Iterable
from typing import Any

from outbound.pipeline.call import Call
from outbound.wire.socket_handle import FITS_IDLE_SOCKET
from seawall import Cancelled, cancellation

POLL_PAUSE = 0.005


def may_write(call: Call) -> bool:
    """If so, count the request as sent. If not, `call.veto` has the error that the call must raise."""
    if call.veto is None:
        try:
            cancellation.check()  # A stage's thread may have reported already that nothing was sent.
            if call.options.before_send:
                call.options.before_send()
        except (Exception, Cancelled) as error:
            call.veto = error
        else:
            call.progress.sent = True
    return call.veto is None


class CheckedTransport:
    """Stands in for a connection's transport during one request."""

    def __init__(self, transport: asyncio.Transport, call: Call) -> None:
        self.transport, self._call = transport, call
        self.is_closing = transport.is_closing
        self._is_first = True
        self._held = b""
        self._timer: asyncio.Handle | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.transport, name)

    def get_write_buffer_size(self) -> int:
        return len(self._held) + self.transport.get_write_buffer_size()

    def writelines(self, parts: Iterable[bytes]) -> None:
        self.write(b"".join(parts))

    def write(self, data: bytes) -> None:
        is_first, self._is_first = self._is_first, False
        if is_first and len(data) <= FITS_IDLE_SOCKET:
            self._write(data)
        elif data:
            data, self._held = b"".join((self._held, memoryview(data)[:-1])), bytes(data[-1:])
            self._write(data)
            self._timer = self._timer or asyncio.get_running_loop().call_soon(self._finish)

    def _write(self, data: bytes) -> None:
        if may_write(self._call):
            self.transport.write(data)
        else:
            self.transport.abort()  # Unlike `close`, this drops what is still buffered.

    def _finish(self) -> None:
        self._timer = None
        if self.is_closing():
            return
        if self.transport.get_write_buffer_size() or not self._has_room():
            self._timer = asyncio.get_running_loop().call_later(POLL_PAUSE, self._finish)
        else:
            held, self._held = self._held, b""
            self._write(held)

    def _has_room(self) -> bool:
        """Ask the kernel, because a TLS transport does not count what waits in the transport beneath it."""
        if (sock := self.transport.get_extra_info("socket")) is None or sock.fileno() < 0:
            return True
        poll = select.poll()
        poll.register(sock.fileno(), select.POLLOUT)
        return bool(poll.poll(0))
