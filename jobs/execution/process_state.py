"""Keeps what one job changes in its process from reaching the next job, or the test that runs it."""

import decimal
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

from django.core.cache import caches

from seawall.internals.cpython import raw_environment
from seawall.sql import sessions

T = TypeVar("T")


def isolated(work: Callable[[], T]) -> T:
    """Run `work` in its own context, and then restore the process's settings and database sessions."""
    try:
        with _shared:
            return in_own_context(work)
    finally:
        sessions.reset()


def in_own_context(work: Callable[[], T]) -> T:
    """Django keeps the time zone, the language and the URLconf in context variables."""
    with suppress(Exception):  # A cache that is misconfigured fails the job that uses it.
        caches.all()  # Create the cache clients outside the copy, or each job would connect anew.

    def run() -> T:
        decimal.setcontext(decimal.getcontext().copy())  # Code changes this one in place.
        return work()

    return copy_context().run(run)


class _SharedSettings:
    """Jobs in threads share these, so they are restored when the last of those that overlap has ended."""

    def __init__(self) -> None:
        self._umask = 0o022
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._save()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._restore()

    def _save(self) -> None:
        self._folder = _folder()
        self._environment = raw_environment().copy()
        self._socket_timeout = socket.getdefaulttimeout()
        # Only setting the umask reads it. With the last known value, other threads notice nothing.
        self._umask = os.umask(self._umask)
        os.umask(self._umask)

    def _restore(self) -> None:
        if self._folder is not None and _folder() != self._folder:
            with suppress(OSError):  # It has been deleted.
                os.chdir(self._folder)
        if raw_environment() != self._environment:
            for name in raw_environment().keys() - self._environment.keys():
                del os.environb[name]
            os.environb.update(self._environment.items() - raw_environment().items())
        socket.setdefaulttimeout(self._socket_timeout)
        os.umask(self._umask)


def _folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


_shared = _SharedSettings()
os.register_at_fork(after_in_child=_shared.forget)
