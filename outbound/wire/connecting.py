"""Looks a host up and connects to it, obeying the cancellation throughout."""

import errno
import ipaddress
import os
import selectors
import socket
import threading
import time
from concurrent.futures import Future
from typing import Any

from urllib3.util.connection import allowed_gai_family

from outbound.causes import Phase
from outbound.pipeline.progress import Progress
from outbound.wire.public_addresses import Networks, allowed
from seawall import cancellation
from seawall.cancellation import waiting
from seawall.processes.state import per_process, start_thread

MAX_LOOKUPS = 64
MAX_PUBLIC_LOOKUPS = 2048
# An address that drops packets gets this long before the host's next address is tried.
NEXT_ADDRESS_AFTER = 2.0
CHECK_EVERY = 0.01

Addresses = list[tuple[Any, ...]]


class Resolver:
    """`getaddrinfo` cannot be interrupted, so it runs on a helper thread, one for each host at most."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._running: dict[tuple[str, int], Future[Addresses]] = {}
        self._lock = threading.Lock()

    def start(self, host: str, port: int) -> Future[Addresses]:
        with self._lock:
            lookup = self._running.get((host, port))
            if lookup is None:
                if len(self._running) >= self._most:
                    raise socket.gaierror(socket.EAI_AGAIN, "too many name lookups are waiting")
                lookup = Future()
                start_thread("dns", lambda: self._look_up(host, port, lookup))
                self._running[host, port] = lookup  # Only now, since starting a thread can fail.
        return lookup

    def _look_up(self, host: str, port: int, lookup: Future[Addresses]) -> None:
        try:
            try:
                found = _addresses(host, port)
            finally:
                with self._lock:  # First, or a caller who is quick to retry would get this answer again.
                    del self._running[host, port]
            lookup.set_result(found)
        except Exception as error:  # A name that cannot be encoded raises UnicodeError.
            lookup.set_exception(error if isinstance(error, OSError) else socket.gaierror(str(error)))


_resolvers = per_process(lambda: (Resolver(MAX_LOOKUPS), Resolver(MAX_PUBLIC_LOOKUPS)))


def resolver(networks: Networks | None) -> Resolver:
    """Users choose the names of `public_only` calls. They must not crowd out the site's own."""
    return _resolvers()[networks is not None]


def _addresses(host: str, port: int) -> Addresses:
    return list(socket.getaddrinfo(host, port, allowed_gai_family(), socket.SOCK_STREAM))


def dial(
    host: str, port: int, timeout: float | None, progress: Progress, networks: Networks | None
) -> socket.socket:
    """With `networks`, only public addresses and those networks are dialled."""
    host = host.strip("[]")
    try:
        ipaddress.ip_address(host)
    except ValueError:
        progress.phase = Phase.DNS
        waiting.wait(lookup := resolver(networks).start(host, port))
        found = lookup.result()
    else:
        found = _addresses(host, port)
    progress.phase = Phase.CONNECT
    *others, last = allowed(found, networks)
    for address in others:
        try:
            return _connect(address, min(timeout or NEXT_ADDRESS_AFTER, NEXT_ADDRESS_AFTER))
        except OSError:
            continue
    return _connect(last, timeout)


def _connect(address: tuple[Any, ...], timeout: float | None) -> socket.socket:
    family, kind, protocol, _, where = address
    sock = socket.socket(family, kind, protocol)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setblocking(False)
        code = sock.connect_ex(where)
        if code == errno.EINPROGRESS:
            _wait_until_writable(sock, timeout)
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
    except BaseException:
        sock.close()
        raise
    return sock


def _wait_until_writable(sock: socket.socket, timeout: float | None) -> None:
    # Polled, because only Linux lets a shutdown from another thread end a connect.
    started = time.monotonic()
    with selectors.DefaultSelector() as selector:
        selector.register(sock, selectors.EVENT_WRITE)
        while not selector.select(CHECK_EVERY):
            cancellation.check()
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError("timed out while connecting")
