"""The request threads of an ASGI process."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from django.db import connections

from inbound.server import idle_connections
from seawall.processes.state import start_thread

Work = Callable[[], None]


class Pool:
    """A thread pool that, unlike an executor, frees withdrawn work at once, so hung threads leak nothing.

    The thread that was busy last is used first, so a quiet process keeps few database connections.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._started = 0
        self._closed = False
        self._idle: list[SimpleQueue[Work | None]] = []
        self._waiting: deque[Work] = deque()
        self._lock = threading.Lock()

    def submit(self, work: Work) -> bool:
        """Run `work`, which must not raise. False if it has to wait for a thread first."""
        with self._lock:
            if self._idle:
                self._idle.pop().put(work)
            elif self._started < self._size:
                inbox: SimpleQueue[Work | None] = SimpleQueue()
                inbox.put(work)
                start_thread(f"request-{self._started}", partial(self._serve, inbox))
                self._started += 1
            else:
                self._waiting.append(work)
                return False
        return True

    def withdraw(self, work: Work) -> bool:
        """Whether `work` was still waiting, and so will never run."""
        with self._lock:
            try:
                self._waiting.remove(work)
            except ValueError:
                return False
        return True

    def close(self) -> None:
        """Let each thread end once there is nothing left to do."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)

    def _serve(self, inbox: SimpleQueue[Work | None]) -> None:
        while work := inbox.get():
            work()
            del work  # An idle thread must not keep its last request alive.
            with self._lock:
                if self._waiting:
                    inbox.put(self._waiting.popleft())
                elif self._closed:
                    inbox.put(None)
                else:
                    self._idle.append(inbox)
        with self._lock:
            self._started -= 1
        idle_connections.take_back()
        connections.close_all()
