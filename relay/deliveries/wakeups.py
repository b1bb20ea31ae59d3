"""Tells the senders that a delivery is due, so that it need not wait for their next poll."""

import time
from collections.abc import Callable
from contextlib import suppress

from seawall.redis import RedisDown, pubsub

TOPIC = "relay.due"
# A process sends at most one in this time. A sender that hears one looks again after it, for the rest.
QUIET = 0.02

_quiet_until = 0.0


def send() -> None:
    global _quiet_until
    if (now := time.monotonic()) >= _quiet_until:
        _quiet_until = now + QUIET
        with suppress(RedisDown):
            pubsub().publish(TOPIC, b"")


def listen(wake: Callable[[], None]) -> None:
    pubsub().subscribe(TOPIC, lambda _: wake(), on_gap=wake)
