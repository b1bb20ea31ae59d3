"""Notices that a client has left while its request is being served."""

import asyncio
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from inbound.server.messages import Receive
from seawall.processes.state import per_process, start_thread

# Most requests finish within this time, and so avoid the cost of being watched.
WATCH_AFTER = 0.01

_HUNG_UP = select.POLLHUP | select.POLLERR | getattr(select, "POLLRDHUP", 0)


class AsgiWatch:
    """Reads `http.disconnect` itself, because on that message Django skips the response middleware."""

    __slots__ = ("_pending",)

    def __init__(self, receive: Receive, left: Callable[[], None]) -> None:
        self._pending: Any = asyncio.get_running_loop().call_later(WATCH_AFTER, self._listen, receive, left)

    def stop(self) -> None:
        self._pending.cancel()

    def _listen(self, receive: Receive, left: Callable[[], None]) -> None:
        async def listen() -> None:
            await until_disconnect(receive)
            left()

        self._pending = asyncio.create_task(listen())


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class SocketWatch:
    """WSGI does not report disconnects, so one thread polls the sockets that gunicorn exposes."""

    def __init__(self) -> None:
        self._watched: dict[Callable[[], None], socket.socket] = {}
        self._busy = threading.Event()
        start_thread("disconnects", self._run)

    def add(self, left: Callable[[], None], client: socket.socket) -> None:
        self._watched[left] = client
        if not self._busy.is_set():
            self._busy.set()

    def remove(self, left: Callable[[], None]) -> None:
        self._watched.pop(left, None)

    def _run(self) -> None:
        while self._busy.wait():
            time.sleep(WATCH_AFTER)
            self._busy.clear()
            if watched := self._watched.copy():
                self._busy.set()
                self._look(watched)

    def _look(self, watched: dict[Callable[[], None], socket.socket]) -> None:
        by_descriptor = {client.fileno(): (left, client) for left, client in watched.items()}
        poll = select.poll()
        for descriptor in by_descriptor.keys() - {-1}:
            poll.register(descriptor, select.POLLIN | _HUNG_UP)
        for descriptor, happened in poll.poll(0):
            left, client = by_descriptor[descriptor]
            # A request that has ended is no longer listed, and its descriptor may be another's by now.
            if (happened & _HUNG_UP or _at_eof(client)) and left in self._watched:
                self.remove(left)
                left()


def _at_eof(client: socket.socket) -> bool:
    """Only Linux reports a hang-up as such. Elsewhere it looks like something to read."""
    if not hasattr(select, "POLLRDHUP"):
        with suppress(OSError):
            return not socket.socket.recv(client, 1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    return False


socket_watch = per_process(SocketWatch)
