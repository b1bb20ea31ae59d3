"""`Prefer: wait=N` (RFC 7240), with which a caller waits for the upstream's response to a stored write."""

import re
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress

from django.db import Error, connection
from django.utils import timezone

from relay.errors import BadHeader
from relay.models import Delivery
from relay.responses import UpstreamResponse
from relay.states import OPEN, State
from seawall import Cancelled, cancellation
from seawall.config import config
from seawall.config.values import seconds
from seawall.limits import thread_budget

MIN_PAUSE, MAX_PAUSE = 0.01, 0.25  # Seconds between polls of the delivery's row.

_WAIT = re.compile(r'(?:^|,)\s*wait\s*(?:=\s*"?([^,;"]*)|(?=[,;]|$))', re.IGNORECASE)


def requested_wait(sent: Mapping[str, str]) -> float:
    """Return the requested wait, capped at `server.deadline`. Other preferences are ignored, per the RFC."""
    if (found := _WAIT.search(sent.get("prefer", ""))) is None:
        return 0
    try:
        return min(seconds(found[1] or ""), config().server.deadline)
    except ValueError:
        raise BadHeader("Prefer: write the wait in seconds, such as `Prefer: wait=10`.") from None


def wait_for_response(delivery: Delivery, wait: float) -> UpstreamResponse | None:
    """Return the delivery's final response if it ends in time. `delivery.state` is kept up to date.

    The write is already stored, so any failure here returns None and the caller gets the usual 202.
    """
    if connection.in_atomic_block or (delivery.due_at - timezone.now()).total_seconds() > wait:
        return None  # No sender would start it in time.
    row, started = Delivery.objects.filter(id=delivery.id), time.monotonic()
    with suppress(Cancelled, Error, thread_budget.OverBudget, Delivery.DoesNotExist):
        with thread_budget.hold("wait", "for deliveries") if delivery.state in OPEN else nullcontext():
            while delivery.state in OPEN and (waited := time.monotonic() - started) < wait:
                cancellation.sleep(min(max(waited / 10, MIN_PAUSE), MAX_PAUSE, wait - waited))
                delivery.state = row.values_list("state", flat=True).get()
        if delivery.state not in OPEN and delivery.state != State.CANCELLED:
            ended = row.defer("body").get()
            # If the last attempt got no response, the stored one is from an earlier attempt.
            if ended.attempts.filter(number=ended.attempt_count, status__range=(200, 599)).exists():
                return ended.latest_response
    return None
