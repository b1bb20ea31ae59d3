"""An endpoint's circuit. No I/O happens here.

Three failures in a row open it. Then one message at a time is tried, ever more rarely, until one succeeds.
"""

from datetime import datetime, timedelta

from relay.models import Endpoint
from seawall.limits.backoff import backoff

FIELDS = ("failures", "failing_since", "failed_at", "probe_at", "look_at")

OPENS_AFTER = 3
FIRST_PAUSE, MAX_PROBE_PAUSE = 5, 300
# Failures that are further apart than this are separate spells, because nothing was tried between them.
MAX_GAP = timedelta(days=1)


def room(endpoint: Endpoint, concurrency: int, now: datetime) -> int:
    """How many calls it may have in flight."""
    return concurrency if endpoint.probe_at is None else int(endpoint.probe_at <= now)


def close(endpoint: Endpoint) -> None:
    endpoint.failures = 0
    endpoint.failing_since = endpoint.probe_at = None


def note_failure(endpoint: Endpoint, now: datetime, *, is_news: bool, random: float) -> None:
    """`is_news` is false if it has refused this message before, which may be the message's fault."""
    if endpoint.failing_since is None or now - (endpoint.failed_at or now) > MAX_GAP:
        endpoint.failing_since = now
    endpoint.failed_at = now
    # Calls that were in flight when the circuit opened do not lengthen the pause.
    if endpoint.probe_at <= now if endpoint.probe_at else is_news:
        endpoint.failures += 1
        if (probes := endpoint.failures - OPENS_AFTER + 1) > 0:
            endpoint.probe_at = now + timedelta(seconds=backoff(probes, FIRST_PAUSE, MAX_PROBE_PAUSE, random))
