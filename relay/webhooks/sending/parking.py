"""Parks the messages of an endpoint that has used its share, or whose circuit is open.

A parked message is due only at the time when it is given up, and so costs nothing. The endpoint's `look_at`
says when to let some go, and so does each call that ends. The caller has locked the endpoint.
"""

from datetime import datetime, timedelta

from django.db.models import F, QuerySet, Value
from django.db.models.functions import Now

from jobs.sql import batches
from relay.config import config
from relay.deliveries.states import State
from relay.models import Delivery, Endpoint
from relay.webhooks.sending import circuit, endpoints, tables
from seawall.sql import clock
from seawall.sql.transactions import bounded_transaction

BATCH = 64


def park(endpoint: Endpoint, now: datetime, ahead: timedelta) -> None:
    due = _pending(endpoint, parked=False).filter(run_at__lte=now + ahead)
    limit = timedelta(seconds=config().webhooks.endpoints.give_up_after)
    Delivery.objects.filter(
        id__in=due.select_for_update(no_key=True, skip_locked=True).values("id")[:5000]
    ).update(run_at=F("due_at") + limit, awaits_recovery=True)
    Endpoint.objects.filter(id=endpoint.id).update(look_at=_next_look(endpoint, now))


def _pending(endpoint: Endpoint, *, parked: bool) -> QuerySet[Delivery]:
    # `Value` gives `= false`. SQLite would not look a bare `NOT` up in the index.
    return endpoints.messages_of(endpoint.id, State.PENDING).filter(awaits_recovery=Value(parked))


def _next_look(endpoint: Endpoint, now: datetime) -> datetime:
    """Each call that ends lets the next go. This is for the next probe, and for a sender that dies."""
    is_waiting = endpoint.probe_at is not None and endpoint.probe_at > now
    return (
        endpoint.probe_at
        if is_waiting and endpoint.probe_at
        else now + timedelta(seconds=config().jobs.sweep_every)
    )


def unpark(endpoint: Endpoint, running: int, now: datetime, ahead: timedelta) -> None:
    """The caller saves its `look_at`. A probe is the newest, since the oldest may be at fault."""
    room = circuit.room(endpoint, config().webhooks.endpoints.concurrency, now + ahead) - running
    parked = _pending(endpoint, parked=True).order_by("-id" if endpoint.probe_at else "id")
    ids = list(parked.values_list("id", flat=True)[: max(room, 0) + 1])
    if room > 0:
        parked.filter(id__in=ids[:room]).update(run_at=now, awaits_recovery=False)
    endpoint.look_at = _next_look(endpoint, now) if len(ids) > max(room, 0) else None


def look_at_parked(ahead: timedelta) -> int:
    due = Endpoint.objects.filter(look_at__lte=Now() + ahead).order_by("look_at")
    if not (ids := list(due.values_list("id", flat=True)[:BATCH])):
        return 0
    with bounded_transaction(index_scans=True):
        (locked, _), now = tables.lock(ids), clock.now()
        running = tables.running(locked)
        for endpoint in locked.values():
            unpark(endpoint, running[endpoint.id], now, ahead)
        batches.update(list(locked.values()), ["look_at"])
    return 0 if ahead else len(locked)
