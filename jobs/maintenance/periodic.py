"""A thread that repeats one task for as long as its process lives."""

import atexit
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from jobs import events
from jobs.errors import summary
from seawall.processes import configurations, presence
from seawall.processes.state import start_thread
from seawall.sql import sessions
from seawall.telemetry import sentry

T = TypeVar("T")


class PeriodicTask:
    """`name` is a verb phrase, such as "renew leases".

    `every` is the pause between two rounds, and `retry_every` replaces it after one that failed.
    """

    def __init__(
        self, name: str, work: Callable[[], object], every: float, retry_every: float | None = None
    ) -> None:
        self._name = name
        self._work = work
        self._every = every
        self._retry_every = retry_every or every
        self._failing = False
        self._stopped = threading.Event()
        self._thread = start_thread(name.replace(" ", "-"), self._run)

    def stop(self, wait: float = 2) -> bool:
        """Whether the round in progress ended in time."""
        self._stopped.set()
        self._thread.join(wait)
        return not self._thread.is_alive()

    def _run(self) -> None:
        connection = connections[DEFAULT_DB_ALIAS]
        busy = _close_at_fork(connection) if connection.vendor == "sqlite" else threading.Lock()
        while not self._stopped.is_set():
            with busy, sentry.untraced():
                self._round(connection)
            self._stopped.wait(self._retry_every if self._failing else self._every)
        with busy, suppress(Error):
            connection.close()

    def _round(self, connection: BaseDatabaseWrapper) -> None:
        try:
            self._work()
            sessions.reset()  # It may have called a job's failure hook.
        except Exception as error:
            if not self._failing:  # Once for each outage, not five times a second.
                events.maintenance_failed(
                    None if isinstance(error, Error) else error, duty=self._name, error=summary(error)
                )
            self._failing = True
            with suppress(Exception):  # The thread must survive any error.
                connection.close()
        else:
            self._failing = False


def run_all(*steps: Callable[[], T]) -> list[T]:
    """Run all the steps, so that one that always fails cannot starve the rest. Raises the first error."""
    results: list[T] = []
    first_error = None
    for step in steps:
        try:
            results.append(step())
        except Exception as error:
            first_error = first_error or error
    if first_error:
        raise first_error
    return results


def stop_at_exit(role: str, tasks: list[PeriodicTask]) -> None:
    """When this process exits, stop the tasks and remove its heartbeat record."""
    pid = os.getpid()
    configurations.keep_announcing(role)

    def leave() -> None:
        configurations.withdraw()
        # A stuck database would hang the exit.
        if os.getpid() == pid and all(task.stop() for task in tasks):
            with suppress(Error):
                presence.withdraw(role)

    atexit.register(leave)


def _close_at_fork(connection: BaseDatabaseWrapper) -> threading.Lock:
    """Returns the lock to hold while using the connection.

    A worker forks whenever it replaces a child. SQLite keeps its own account of a process's file locks,
    and a child that inherits an open connection waits for ever on locks that it believes it holds.
    """
    busy, pid = threading.Lock(), os.getpid()

    def before() -> None:
        if os.getpid() == pid:
            busy.acquire()
            connection.close()

    def after() -> None:
        if os.getpid() == pid:
            busy.release()

    connection.inc_thread_sharing()
    os.register_at_fork(before=before, after_in_parent=after)
    return busy
