"""Tells the senders that a delivery is due, so that it need not wait for their next poll."""

import time
from collections.abc import Callable
from contextlib import suppress

from seawall.redis import RedisDown, pubsub

TOPIC = "relay.due"
# A process publishes at most one wake-up in this time, so a woken sender polls again once it has passed.
MIN_INTERVAL = 0.02

_next_send_at = 0.0


def send() -> None:
    global _next_send_at
    if (now := time.monotonic()) >= _next_send_at:
        _next_send_at = now + MIN_INTERVAL
        with suppress(RedisDown):
            pubsub().publish(TOPIC, b"")


def listen(wake: Callable[[], None]) -> None:
    pubsub().subscribe(TOPIC, lambda _: wake(), on_gap=wake)
