"""Storing a write as a delivery, once for each idempotency key."""

from collections.abc import Mapping
from functools import partial

from django.db import transaction
from django.db.models.functions import Now

from relay import events
from relay.access import Route
from relay.deliveries import backlog, ordering, wakeups
from relay.deliveries.fingerprints import Write, fingerprint, is_same
from relay.errors import BacklogFull, KeyReused
from relay.models import Delivery, Turn
from seawall.identities import Identity
from seawall.sql import group_commit
from seawall.telemetry import traces


def accept(route: Route, caller: Identity, write: Write, key: str = "") -> tuple[Delivery, bool]:
    """Return the write's delivery, and whether this call stored it."""
    delivery = build(route, caller, write, key)
    try:
        backlog.admit(route)
    except BacklogFull:
        # A repeated request succeeds even if the backlog is full.
        if earlier := _earlier(route, write, delivery):
            return earlier, False
        raise
    order_keys = ordering.keys_of(route, write.target, write.order_key, caller.user_id)
    if store(delivery, order_keys):
        return delivery, True
    if earlier := _earlier(route, write, delivery):
        return earlier, False
    return accept(route, caller, write, key)  # The delivery with this key was pruned just now.


def build(route: Route, caller: Identity, write: Write, key: str = "") -> Delivery:
    delivery = Delivery(
        upstream=route.name,
        caller_id=caller.user_id,
        caller_name=caller.name[:255],
        idempotency_key=key,
        fingerprint=fingerprint(route, write),
        method=write.method,
        target=write.target,
        headers=write.headers,
        body=write.body,
        trace=traces.saved(),
    )
    delivery.take_retries_from(route.relay.delivery)
    delivery.due_at = write.when.counted_from(delivery.created_at)
    return delivery


def store(delivery: Delivery, order_keys: Mapping[str, str]) -> bool:
    """Insert a delivery, or return False if its key is taken. Without order keys this is one INSERT."""
    is_due = delivery.due_at <= delivery.created_at
    delivery.run_at = Now() if is_due else delivery.due_at
    if order_keys:
        with transaction.atomic():
            turns = ordering.enqueue(delivery, order_keys)
            if stored := group_commit.insert(delivery):
                Turn.objects.bulk_create(turns)
            else:
                transaction.set_rollback(True)
    else:
        stored = group_commit.insert(delivery)
    if stored:
        transaction.on_commit(partial(events.stored, id=str(delivery.id), upstream=delivery.upstream))
        if is_due and delivery.run_at is not None:
            transaction.on_commit(wakeups.send)
    del delivery.run_at  # It may be an expression. Django reads it from the row if anyone asks.
    return stored


def _earlier(route: Route, write: Write, new: Delivery) -> Delivery | None:
    """The delivery that has this one's idempotency key already."""
    if not new.idempotency_key:
        return None
    # The exclusion repeats the indexes' condition, without which SQLite does not use them.
    keyed = Delivery.objects.exclude(idempotency_key="").filter(idempotency_key=new.idempotency_key)
    if new.caller_id is None:
        keyed = keyed.filter(caller_name=new.caller_name, upstream=new.upstream)
    else:
        keyed = keyed.filter(caller=new.caller_id)
    for earlier in keyed.defer(*Delivery.BULKY).order_by():
        if not is_same(route, write, earlier):
            raise KeyReused
        return earlier
    return None
