"""A `seawall services` process has no port to probe, so it records its healthy services in the database."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from django.db import Error

from seawall.processes import presence
from seawall.processes.state import start_thread
from seawall.services import events
from seawall.services.calls import bounded_sql, drop_connections, summary
from seawall.services.host import Host

PROCESS = "services"  # The role of the process itself, for its container's probe.
POLL_EVERY = 0.25
WITHDRAW_TIMEOUT = 0.5


def missing(names: Iterable[str]) -> list[str]:
    """The names that no `seawall services` process reports as healthy."""
    return [name for name in names if not presence.present(_role(name))]


def _role(name: str) -> str:
    return f"service {name}"


class Heartbeat:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._announced: set[str] = set()
        self._failing = False
        self._over = threading.Event()
        self._thread = start_thread("heartbeat", self._run)

    def end(self) -> None:
        self._over.set()
        self._thread.join(WITHDRAW_TIMEOUT)

    def _run(self) -> None:
        due = 0.0
        while not self._over.is_set():
            roles = self._roles()
            if (roles != self._announced and not self._failing) or time.monotonic() >= due:
                due = time.monotonic() + presence.ANNOUNCE_EVERY
                self._try_to_announce(roles)
            self._over.wait(POLL_EVERY)
        with suppress(Error):
            self._announce(set())
        drop_connections()

    def _roles(self) -> set[str]:
        well = {_role(it.service.name) for it in self._host.runners if it.active and not it.trouble()}
        return well if self._host.not_ready or self._host.troubles() else well | {PROCESS}

    def _try_to_announce(self, roles: set[str]) -> None:
        try:
            self._announce(roles)
        except Error as error:
            if not self._failing:
                events.unannounced(error=summary(error))
            self._failing = True
            drop_connections()
        else:
            self._failing = False

    def _announce(self, roles: set[str]) -> None:
        for role in self._announced - roles:
            with bounded_sql():
                presence.withdraw(role)
        self._announced = roles
        for role in roles:
            with bounded_sql():
                presence.announce(role)
