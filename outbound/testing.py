"""A scripted HTTP server on loopback, to test code that calls an upstream."""

import json
import socket
import ssl
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from seawall.processes.state import start_thread

__all__ = ["Received", "Reply", "Upstream"]


@dataclass(frozen=True)
class Reply:
    """One answer. A `Content-Length` of None in `headers` ends the body by closing the connection."""

    status: int = 200
    body: bytes | str = b""
    headers: Mapping[str, str | None] = field(default_factory=dict)
    json: Any = None
    delay: float = 0  # Before the first byte.
    drip_headers: float = 0  # Between bytes.
    drip_body: float = 0
    reset: bool = False  # Reset the connection in place of answering.
    cut_after: int | None = None  # Close the connection after this many bytes of the body.


@dataclass(frozen=True)
class Received:
    method: str
    target: str
    headers: Message
    body: bytes


Step = Reply | Callable[[Received], Reply]


class Upstream:
    """`with Upstream() as upstream:` serves at `upstream.url`. A path without a script answers 404."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.connections = 0  # How many have been accepted.
        self._tls = tls
        self._scripts: dict[str, list[Step]] = {}
        self._received: defaultdict[str | None, list[Received]] = defaultdict(list)
        self._sockets: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        self._server = _Server(self)
        self.port = self._server.server_address[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        start_thread("upstream", lambda: self._server.serve_forever(poll_interval=0.005))
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()
        with self._lock:
            for sock in self._sockets:
                with suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def script(self, path: str, *steps: Step) -> None:
        """Answer `path`, whatever its query, with each step in turn, and with the last from then on.

        A step is a `Reply`, or a function from the request to one. The path "*" stands for all others.
        """
        with self._lock:
            self._scripts[path] = list(steps)

    def calls(self, path: str | None = None) -> list[Received]:
        """The requests received so far, for one path or for all."""
        with self._lock:
            return list(self._received[path])

    def _reply_to(self, request: Received) -> Reply:
        path = request.target.partition("?")[0]
        with self._lock:
            self._received[path].append(request)
            self._received[None].append(request)
            steps = self._scripts.get(path) or self._scripts.get("*") or [Reply(404)]
            step = steps.pop(0) if len(steps) > 1 else steps[0]
        return step if isinstance(step, Reply) else step(request)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream
        super().__init__(("127.0.0.1", 0), _Handler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        upstream = self.upstream
        with suppress(OSError):  # Callers hang up; that is what many tests are about.
            if upstream._tls:
                request = upstream._tls.wrap_socket(request, server_side=True)
            with upstream._lock:
                upstream.connections += 1
                upstream._sockets.add(request)
            try:
                super().finish_request(request, client_address)
            finally:
                with upstream._lock:
                    upstream._sockets.discard(request)
                request.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def answer(self) -> None:
        target = self.requestline.split()[1]  # `path` has had its leading slashes merged.
        reply = self.server.upstream._reply_to(Received(self.command, target, self.headers, self._body()))
        if self.server.upstream._stopped.wait(reply.delay) or reply.reset:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        headers: dict[str, str | None] = {}
        if reply.json is not None:
            body, headers = json.dumps(reply.json).encode(), {"Content-Type": "application/json"}
        headers |= {"Content-Length": str(len(body)), **reply.headers}
        lines = [f"HTTP/1.1 {reply.status} {self.responses.get(reply.status, ('Unknown',))[0]}"]
        lines += [f"{name}: {value}" for name, value in headers.items() if value is not None]
        self._write("\r\n".join([*lines, "", ""]).encode("latin-1"), reply.drip_headers)
        if self.command != "HEAD" and reply.status not in (204, 304):
            self._write(body[: reply.cut_after], reply.drip_body)
        self.close_connection |= reply.cut_after is not None or headers["Content-Length"] is None

    def __getattr__(self, name: str) -> Callable[[], None]:
        """`http.server` looks for a method's handler under a name such as `do_GET`."""
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self.answer

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline().strip() or b"0", 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return body

    def _write(self, data: bytes, pause: float) -> None:
        if not pause:
            self.wfile.write(data)
            return
        for byte in data:
            if self.server.upstream._stopped.wait(pause):
                return
            self.wfile.write(bytes([byte]))

    def log_message(self, format: str, *args: Any) -> None:
        pass
