"""Divides `server.shutdown_timeout` between the steps of a shutdown."""

from dataclasses import dataclass

# Each step's share of the time left after the drain delay. A step that ends early passes its time on.
REQUESTS = 0.7
UNWINDING = 0.8
SERVICES = 0.95
MAX_DRAIN_DURATION = 0.9  # The drain delay may take at most this share of the whole timeout.


@dataclass(frozen=True)
class ShutdownDeadlines:
    """Moments on the monotonic clock, in order."""

    close_port: float
    cancel_requests: float
    stop_services: float
    give_up: float
    exit: float


def shutdown_deadlines(now: float, drain_delay: float, timeout: float) -> ShutdownDeadlines:
    delay = min(drain_delay, timeout * MAX_DRAIN_DURATION)
    shares = (0, REQUESTS, UNWINDING, SERVICES, 1)
    return ShutdownDeadlines(*(now + delay + (timeout - delay) * share for share in shares))
