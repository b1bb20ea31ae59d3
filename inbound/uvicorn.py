"""uvicorn's HTTP protocol with the limits that it lacks. Start it with `--http inbound.uvicorn:Protocol`.

These limits apply before a request exists, so no ASGI application can enforce them.
"""

import asyncio
import resource
import socket
import struct
import time
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from inbound import events
from inbound.server.uvicorn_internals import UpgradeIgnoringProtocol
from seawall import problems
from seawall.config import config
from seawall.processes.state import per_process

RESERVED_DESCRIPTORS = 256  # For the database, Redis, files and logs.
WARN_AT, WARN_EVERY = 0.8, 10
LAST_REQUEST_WITHIN = 1.0  # At a shutdown, a request may already be on its way on an idle connection.


class _Connections:
    def __init__(self) -> None:
        self.settings = config().server
        self.descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.limit = self.settings.max_connections
        if self.descriptors != resource.RLIM_INFINITY:  # A request may need a second socket, to its upstream.
            self.limit = min(self.limit, max(16, (self.descriptors - RESERVED_DESCRIPTORS) // 2))
        self.idle: dict[Protocol, float] = {}  # Since when each has waited for a request, oldest first.
        self._warn_at = 0.0

    def admit(self, count: int) -> bool:
        """Whether there is room. An idle connection gives way, so that silent clients lock nobody out."""
        if count >= WARN_AT * self.limit and time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + WARN_EVERY
            events.crowded(count=count, limit=self.limit, descriptors=self.descriptors)
        if count > self.limit and self.idle:
            next(iter(self.idle)).drop()
            return True
        return count <= self.limit


_connections = per_process(_Connections)


class Protocol(UpgradeIgnoringProtocol):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._all = _connections()
        self._head_size = 0
        self._unsent, self._unsent_since = 0, 0.0
        self._is_closing = False
        # Since when the client has owed a request or the rest of one. None between requests.
        self._owed_since: float | None = time.monotonic()
        self._timer: asyncio.TimerHandle = self.loop.call_later(
            self._all.settings.client_timeout / 8, self._check
        )
        if self._all.admit(len(self.connections)):
            self._all.idle[self] = time.monotonic()
        else:
            self._refuse(503, "overloaded", "The server has too many connections. Try again shortly.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._all.idle.pop(self, None)
        super().connection_lost(exc)

    def handle_websocket_upgrade(self) -> None:
        self._timer.cancel()
        self._all.idle.pop(self, None)
        super().handle_websocket_upgrade()

    def data_received(self, data: bytes) -> None:
        self._head_size += len(data)  # Only a body resets this, so it also bounds trailers.
        super().data_received(data)
        if self._head_size > self._all.settings.max_header_size:
            self._refuse_headers()

    def on_message_begin(self) -> None:
        self._owed_since = self._owed_since or time.monotonic()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        size, self._head_size = self._head_size, 0
        if size > self._all.settings.max_header_size:  # Some of that may be the body.
            size = len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)
        if size > self._all.settings.max_header_size:
            self._refuse_headers()
            raise ValueError("The headers are too large.")  # This stops the parser.
        self._all.idle.pop(self, None)
        super().on_headers_complete()
        if self._is_closing and self.cycle:
            self.cycle.keep_alive = False

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._owed_since = None
        if self._all.idle.pop(self, None):  # The request was answered before its body had ended.
            self._all.idle[self] = time.monotonic()
        super().on_message_complete()

    def timeout_keep_alive_handler(self) -> None:
        if self._owed_since is None:
            super().timeout_keep_alive_handler()

    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self._all.idle[self] = time.monotonic()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def resume_writing(self) -> None:
        self._unsent = 0
        super().resume_writing()

    def shutdown(self) -> None:
        self._is_closing = True
        if self in self._all.idle:
            self.loop.call_later(LAST_REQUEST_WITHIN, super().shutdown)
        else:
            super().shutdown()

    def drop(self) -> None:
        """Closing would wait for the client to read what is buffered, here and then in the kernel."""
        self._all.idle.pop(self, None)
        if self.transport.get_write_buffer_size():
            with suppress(OSError):
                client = self.transport.get_extra_info("socket")
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.transport.abort()

    def _check(self) -> None:
        now, timeout = time.monotonic(), self._all.settings.client_timeout
        if (unsent := self.transport.get_write_buffer_size()) != self._unsent:
            self._unsent, self._unsent_since = unsent, now
        idle_since = self._all.idle.get(self, now)
        stalled_since = self._unsent_since if unsent else max(idle_since, self._owed_since or now)
        if now - stalled_since >= timeout:
            events.refused(status=408, code="client_timeout")
            self.drop()
            return
        # Any byte stops uvicorn's own timer, even one that begins no request, such as a blank line.
        if now - idle_since > self.timeout_keep_alive:
            self.timeout_keep_alive_handler()
        self._timer = self.loop.call_later(timeout / 8, self._check)

    def _refuse_headers(self) -> None:
        limit = self._all.settings.max_header_size
        self._refuse(431, "headers_too_large", f"The URL and headers may have up to {limit} bytes together.")

    def _refuse(self, status: int, code: str, detail: str) -> None:
        if not self.transport.is_closing():
            events.refused(status=status, code=code)
            body = problems.document(status, code, detail)
            headers = (
                f"content-type: {problems.CONTENT_TYPE}\r\ncontent-length: {len(body)}\r\nconnection: close"
            )
            if self in self._all.idle or self.cycle is None:  # Otherwise a response may be under way.
                self.transport.write(b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], headers.encode(), body))
            self.transport.close()
