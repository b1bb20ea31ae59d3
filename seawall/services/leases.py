"""Gives a singleton to one process at a time. A lease is a row, timed by the database's clock."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from django.db import Error, IntegrityError
from django.db.models import QuerySet
from django.db.models.expressions import Combinable
from django.db.models.functions import Now

from seawall import cancellation
from seawall.cancellation import scopes, timers
from seawall.cancellation.scopes import Scope
from seawall.errors import Reason
from seawall.processes.state import start_thread
from seawall.services import events
from seawall.services.calls import SQL_TIMEOUT, bounded_sql, drop_connections, summary

if TYPE_CHECKING:
    from seawall.models import ServiceLease

# These two are fractions of the lease's length.
ASK_EVERY = 0.2
TRUSTED = 0.8  # The rest lets a cancelled service unwind before another process may start it.


class LeaseScope(Scope):
    """The cancellation scope of a singleton service. It is cancelled when its lease may have expired.

    That moment is not the scope's deadline, or every timeout in the service would be cut to it.
    """

    def __init__(self, name: str, trusted_until: float) -> None:
        super().__init__(parent=scopes.current.get())
        self.over = threading.Event()  # Set once the service has ended in this process.
        self._name = name
        self._lapsed = False
        self._reported = threading.Lock()
        self._trusted_until = trusted_until
        timers.call_at(trusted_until, self._lose_if_lapsed)  # A renewal may hang.

    @property
    def lapsed(self) -> bool:
        """Whether the lease may have expired. Once this has been true, a late renewal cannot undo it."""
        if time.monotonic() >= self._trusted_until:
            self._lapsed = True
        return self._lapsed

    @property
    def reason(self) -> Reason | None:
        # Reads the clock, because a process that was suspended may get here before its timer fires.
        return super().reason or (Reason.REQUESTED if self.lapsed else None)

    def extend(self, trusted_until: float) -> None:
        if not self.lapsed:
            self._trusted_until = trusted_until
            timers.call_at(trusted_until, self._lose_if_lapsed)

    def lose(self, why: str) -> None:
        if not self.over.is_set() and self._reported.acquire(blocking=False):
            self.cancel()
            events.lease_lost(service=self._name, why=why)

    def end(self) -> None:
        self._lose_if_lapsed()
        self.over.set()

    def _lose_if_lapsed(self) -> None:
        if self.lapsed:
            self.lose("could not be renewed in time")


class Lease:
    def __init__(self, name: str, length: float) -> None:
        self._name = name
        self._length = length
        self.trouble: str | None = None  # The error that keeps this process from asking for the lease.

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait for the lease. The block is cancelled if it is lost."""
        holder = uuid.uuid4()
        with LeaseScope(self._name, self._wait(holder)) as scope:
            try:
                events.lease_taken(service=self._name)
                start_thread(f"lease-{self._name}", partial(self._keep, holder, scope))
                yield
            finally:
                scope.end()
                # If this fails, the lease expires by itself.
                with cancellation.shield(), suppress(Error), bounded_sql():
                    self._row().filter(holder=holder).delete()
                drop_connections()

    def _wait(self, holder: uuid.UUID) -> float:
        """Returns the moment until which the lease can be trusted."""
        while True:
            cancellation.check()
            asked_at = time.monotonic()
            try:
                taken = self._is_free() and self._take(holder)
            except Error as error:
                if self.trouble is None:
                    events.lease_unreachable(service=self._name, error=summary(error))
                self.trouble = summary(error)
            else:
                self.trouble = None
                if taken:
                    return asked_at + self._length * TRUSTED
            finally:
                drop_connections()
            cancellation.sleep(self._length * ASK_EVERY)

    def _is_free(self) -> bool:
        """Return whether nobody holds the lease. Checking this first saves a waiting process from writing."""
        with bounded_sql():
            return not self._row().filter(expires_at__gt=Now()).exists()

    def _take(self, holder: uuid.UUID) -> bool:
        mine = {"holder": holder, "host": socket.gethostname(), "pid": os.getpid()}
        # A write that is interrupted may still take the lease, which then has to run out.
        with cancellation.shield(), bounded_sql():
            if self._row().filter(expires_at__lte=Now()).update(**mine, expires_at=self._end()):
                return True
            try:
                self._row().create(name=self._name, **mine, expires_at=self._end())
            except IntegrityError:
                return False
        return True

    def _keep(self, holder: uuid.UUID, scope: LeaseScope) -> None:
        """Renew until the service has ended, so that a slow shutdown never overlaps with another process."""
        every, asked_at = self._length * ASK_EVERY, time.monotonic()
        while not scope.over.wait(asked_at + every - time.monotonic()) and not scope.lapsed:
            asked_at = time.monotonic()
            try:
                with bounded_sql(max(every, SQL_TIMEOUT)):
                    renewed = self._row().filter(holder=holder).update(expires_at=self._end())
                if renewed:
                    scope.extend(asked_at + self._length * TRUSTED)
                else:
                    scope.lose("is no longer this process's")
            except Error:
                drop_connections()
        drop_connections()

    def _row(self) -> "QuerySet[ServiceLease]":
        from seawall.models import ServiceLease  # asgi.py imports this module before the registry is ready.

        return ServiceLease.objects.filter(name=self._name)

    def _end(self) -> Combinable:
        return Now() + timedelta(seconds=self._length)
