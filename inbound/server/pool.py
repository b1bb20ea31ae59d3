"""The request threads of an ASGI process."""

import itertools
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from django.db import connections

from inbound.server import idle_connections
from seawall.processes.state import start_thread

Work = Callable[[], None]
Inbox = SimpleQueue[tuple[Work, Work] | None]


class Pool:
    """A thread pool with no queue and no size of its own: `Lanes` decides what starts, and when.

    The thread that was busy last is used first, so a quiet process keeps few database connections.
    """

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._closed = False
        self._idle: list[Inbox] = []
        self._lock = threading.Lock()

    def submit(self, work: Work, then: Work) -> None:
        """Run `work`, and `then` once its thread is free again. Neither may raise."""
        with self._lock:
            if self._idle:
                self._idle.pop().put((work, then))
                return
        inbox: Inbox = SimpleQueue()
        inbox.put((work, then))
        start_thread(f"request-{next(self._numbers)}", partial(self._serve, inbox))

    def close(self) -> None:
        """Let each thread end once there is nothing left to do."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)

    def _serve(self, inbox: Inbox) -> None:
        while given := inbox.get():
            given[0]()
            with self._lock:
                if self._closed:
                    inbox.put(None)
                else:
                    self._idle.append(inbox)
            given[1]()  # If this submits the next request, that runs on this thread, with no switch.
            del given  # An idle thread must not keep its last request alive.
        idle_connections.take_back()
        connections.close_all()
