"""Closes the database connections of idle request threads, which Django would keep until their next request.

Otherwise one burst leaves every thread with a connection, and a full server stays full.
"""

import threading
import time
from contextlib import suppress
from typing import Any

from django.core.signals import request_finished, request_started
from django.db import Error, close_old_connections, connections

from seawall.processes.state import per_process, start_thread
from seawall.sql import sessions

IDLE_FOR = 2.0

_thread = threading.local()


class _Idle:
    """The connections of one thread between two requests."""

    def __init__(self) -> None:
        self.since = time.monotonic()
        self.lock = threading.Lock()
        self.connections = [
            it for it in connections.all(initialized_only=True) if it.connection and it.vendor != "sqlite"
        ]

    def close(self) -> None:
        with self.lock:
            while self.connections:
                connection = self.connections.pop()
                connection.inc_thread_sharing()
                with suppress(Error):
                    connection.close()
                connection.dec_thread_sharing()


class _Closer:
    def __init__(self) -> None:
        self.idle: dict[int, _Idle] = {}
        self._closed = threading.Event()
        start_thread("idle-connections", self._run)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(IDLE_FOR / 2):
            for idle in list(self.idle.values()):
                if time.monotonic() - idle.since >= IDLE_FOR:
                    idle.close()


_closer = per_process(_Closer)


def take_back() -> None:
    """Call on a request thread before it serves a request."""
    _thread.is_serving = True
    if idle := getattr(_thread, "idle", None):
        with idle.lock:
            idle.connections.clear()


def _set_aside(**_: Any) -> None:
    if getattr(_thread, "is_serving", False):
        _thread.is_serving, _thread.idle = False, _Idle()
        if _thread.idle.connections:
            _closer().idle[threading.get_ident()] = _thread.idle


def install() -> None:
    """Call after the apps have loaded, so this runs after their receivers, which may use the database."""
    # A session is reset before Django may give its connection back to a pool.
    for receiver in (sessions.reset, close_old_connections, _set_aside):
        if request_finished.disconnect(receiver) or receiver is not close_old_connections:
            request_finished.connect(receiver)
    request_started.connect(sessions.reset)  # A receiver that raises skips those after it.
