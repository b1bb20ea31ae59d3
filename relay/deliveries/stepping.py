"""What the two loops of a sender's process share: one sends deliveries, and the other webhooks' messages."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from django.db import Error, connection

from relay import events
from relay.config import config
from seawall.sql.reconnecting import disconnecting_after
from seawall.telemetry import sentry

T = TypeVar("T")

RETRY_AFTER = 0.25  # Seconds to wait after a step has failed.
MIN_STEP_TIMEOUT = 3.0
LAST_WRITE = 0.5  # A loop stops waiting for its calls this many seconds before it is killed.


class Stepper:
    """Takes a loop's steps through outages of the database, and leaves a session that has frozen."""

    def __init__(self) -> None:
        self._failing = False

    def take(self, step: Callable[[], list[T]]) -> list[T]:
        """What the step has claimed, or nothing if it has failed."""
        try:
            with sentry.untraced(), disconnecting_after(max(config().jobs.lease / 2, MIN_STEP_TIMEOUT)):
                claimed = step()
        except Exception as error:
            if not self._failing:  # Once for each outage.
                events.sender_failed(None if isinstance(error, Error) else error, error=type(error).__name__)
            self._failing = True
            with suppress(Error):
                connection.close()
            time.sleep(RETRY_AFTER)
            return []
        self._failing = False
        return claimed
