"""`Prefer: wait=N` (RFC 7240), with which a caller waits for the upstream's response to a stored write."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import nullcontext, suppress

from django.db import Error, connection, connections
from django.utils import timezone

from relay.config import config
from relay.deliveries.states import OPEN, Outcome, State
from relay.errors import BadHeader
from relay.messages.headers import preferred_wait
from relay.messages.responses import UpstreamResponse
from relay.models import Delivery
from seawall import Cancelled
from seawall.cancellation.io_modes import IOMode
from seawall.config.values import seconds
from seawall.limits import thread_budget
from seawall.processes.state import per_process, start_thread

MIN_PAUSE, MAX_PAUSE = 0.01, 0.25  # Seconds between polls of the deliveries' rows.
IDS_AT_ONCE = 500
IDLE_TIMEOUT = 5.0  # With nobody waiting for this long, the polling thread gives its connection back.


def requested_wait(sent: Mapping[str, str]) -> float:
    """Return the requested wait, capped at `server.deadline`. Other preferences are ignored, per the RFC."""
    if (text := preferred_wait(sent)) is None:
        return 0
    try:
        return min(seconds(text), config().server.deadline)
    except ValueError:
        raise BadHeader("Prefer: write the wait in seconds, such as `Prefer: wait=10`.") from None


def can_end_within(delivery: Delivery, wait: float) -> bool:
    """No sender starts a delivery that is uncommitted, or not yet due."""
    return not connection.in_atomic_block and (delivery.due_at - timezone.now()).total_seconds() <= wait


async def wait_for_response(delivery: Delivery, wait: float, io: IOMode) -> UpstreamResponse | None:
    """Return the delivery's final response if it ends in time. `delivery.state` is kept up to date.

    The write is already stored, so any failure here returns None and the caller gets the usual 202.
    """
    with (
        suppress(Cancelled, thread_budget.OverBudget),
        thread_budget.hold("wait", "for deliveries") if delivery.state in OPEN else nullcontext(),
    ):
        poller = _poller()
        ended = poller.watch(delivery)
        try:
            return ended.result() if await io.wait(ended, wait) else None
        finally:
            poller.forget(ended)
    return None


class _Poller:
    """One thread and one database connection serve all of a process's waiting callers."""

    def __init__(self) -> None:
        self._watched: dict[Future[UpstreamResponse | None], Delivery] = {}
        self._latest_start = 0.0
        self._woken = threading.Event()
        self._closed = False
        start_thread("waits", self._run)

    def watch(self, delivery: Delivery) -> Future[UpstreamResponse | None]:
        ended: Future[UpstreamResponse | None] = Future()
        self._watched[ended], self._latest_start = delivery, time.monotonic()
        self._woken.set()
        return ended

    def forget(self, ended: Future[UpstreamResponse | None]) -> None:
        self._watched.pop(ended, None)

    def close(self) -> None:
        self._closed = True
        self._woken.set()

    def _run(self) -> None:
        while not self._closed:
            pause = min((time.monotonic() - self._latest_start) / 10, MAX_PAUSE)
            if not self._woken.wait(pause if self._watched else IDLE_TIMEOUT) and not self._watched:
                connections.close_all()
                self._woken.wait()
            time.sleep(MIN_PAUSE)
            self._woken.clear()
            watched = list(self._watched.copy().items())
            try:
                for start in range(0, len(watched), IDS_AT_ONCE):
                    self._poll(dict(watched[start : start + IDS_AT_ONCE]))
            except (Error, Delivery.DoesNotExist):
                connections.close_all()
        connections.close_all()

    def _poll(self, watched: dict[Future[UpstreamResponse | None], Delivery]) -> None:
        rows = Delivery.objects.filter(id__in={delivery.id for delivery in watched.values()})
        states = dict(rows.values_list("id", "state"))
        for ended, delivery in watched.items():
            delivery.state = states.get(delivery.id, delivery.state)
            if delivery.state not in OPEN or delivery.id not in states:
                response = _final_response(delivery) if delivery.id in states else None
                self.forget(ended)
                ended.set_result(response)


def _final_response(delivery: Delivery) -> UpstreamResponse | None:
    if delivery.state == State.CANCELLED:
        return None
    ended = Delivery.objects.defer("body").get(id=delivery.id)
    # If the last attempt got no response, the stored one is from an earlier attempt.
    last = ended.attempts.filter(number=ended.attempt_count, status__range=(200, 599))
    # An operator may have settled it as delivered after an error response.
    if ended.state == State.DELIVERED:
        last = last.filter(outcome=Outcome.ACCEPTED)
    return ended.latest_response if last.exists() else None


_poller = per_process(_Poller)
