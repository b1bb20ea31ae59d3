"""An upstream that answers with exact bytes."""

import re
import socket
import threading
from contextlib import suppress


class RawServer:
    """It answers each request with `answer`, and then closes the connection if `closes` is set.

    It reads nothing while `reading` is clear. `received` has the bytes of each connection that has ended.
    """

    def __init__(self, answer=b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", closes=False, tls=None):
        self.answer, self.closes, self._tls = answer, closes, tls
        self.connections, self.requests, self.received = 0, 0, []
        self.answers_early = False  # It answers after the headers, and leaves the body unread.
        self.reading = threading.Event()
        self.reading.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.reading.set()
        for sock in self._sockets:
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=[sock], daemon=True).start()

    def _serve(self, sock):
        seen, start = bytearray(), 0
        with suppress(OSError), self._tls.wrap_socket(sock, server_side=True) if self._tls else sock as sock:
            self._sockets.append(sock)
            while self.reading.wait(60) and (part := sock.recv(1024**2)):
                seen += part
                if (end := seen.find(b"\r\n\r\n", start)) < 0:
                    continue
                length = re.search(rb"(?i)content-length: (\d+)", seen[start:end])
                if self.answers_early or len(seen) >= end + 4 + int(length[1] if length else 0):
                    start, self.requests = len(seen), self.requests + 1
                    sock.sendall(self.answer)
                    if self.closes:
                        break
        self.received.append(bytes(seen))
