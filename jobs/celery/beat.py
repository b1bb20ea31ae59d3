"""Fires schedules from Celery beat.

This runs beside beat's scheduler and does not replace it, so a project keeps whichever one it uses.
"""

import time

from jobs.config import config
from jobs.maintenance.periodic import PeriodicTask, stop_at_exit
from jobs.schedules import declaring, firing
from seawall.processes import presence

DECLARE_EVERY = 60.0  # A beat with older code may have deleted a new schedule when it started.


def start() -> None:
    stop_at_exit("beat", [PeriodicTask("fire schedules", Ticker(), config().jobs.poll_every)])


class Ticker:
    def __init__(self) -> None:
        self._starting = True
        self._declare_at = self._retry_at = self._announce_at = time.monotonic()

    def __call__(self) -> None:
        now = time.monotonic()
        if now >= self._declare_at:
            declaring.declare(replace=self._starting)
            self._starting, self._declare_at = False, now + DECLARE_EVERY
        if retrying := now >= self._retry_at:  # Only once per sweep, since a try may take a lock and log.
            self._retry_at = now + config().jobs.sweep_every
        firing.fire_due(broken_too=retrying)
        if now >= self._announce_at:  # In this thread, so that a stuck beat does not look alive.
            presence.announce("beat")
            self._announce_at = now + presence.ANNOUNCE_EVERY
