"""Storing a write as a delivery, once for each idempotency key."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models.functions import Now

from relay import events
from relay.deliveries import backlog, ordering, wakeups
from relay.deliveries.fingerprints import Write, fingerprint, is_same
from relay.errors import BacklogFull, KeyReused
from relay.models import Delivery, Turn
from relay.routes import Route
from seawall.identities import Identity
from seawall.processes.state import per_process
from seawall.sql import batches
from seawall.sql.group_commit import GroupCommit
from seawall.telemetry import traces

Accepted = tuple[Delivery, bool]  # The write's delivery, and whether this call stored it.

_NOW: Any = Now()


class Submission(NamedTuple):
    route: Route
    write: Write
    delivery: Delivery
    order_keys: Mapping[str, str]


def prepare(
    route: Route, caller: Identity, write: Write, key: str = "", body: bytes | None = None
) -> Submission:
    """`body` is stored in place of the write's own, by which a repeat is recognised. No I/O happens here."""
    delivery = Delivery(
        upstream=route.name,
        caller_id=caller.user_id,
        caller_name=caller.name[:255],
        idempotency_key=key,
        fingerprint=fingerprint(route, write),
        method=write.method,
        target=write.target,
        headers=write.headers,
        body=write.body if body is None else body,
        trace=traces.saved(),
    )
    delivery.take_retries_from(route.relay.delivery)
    delivery.due_at = write.when.counted_from(delivery.created_at)
    return Submission(
        route, write, delivery, ordering.keys_of(route, write.target, write.order_key, caller.user_id)
    )


def accept(submission: Submission) -> Accepted:
    """Store a write on this thread's connection, and so in its transaction if it has one."""
    [result] = _accept_all([submission])
    if isinstance(result, Exception):
        raise result
    return result


async def accept_in_group(submission: Submission) -> Accepted:
    """Store a write from the event loop. It returns after the commit."""
    return await _group_commit().submit(submission)


def store(submissions: Sequence[Submission]) -> set[object]:
    """Return the ids of those that are stored. The others' idempotency keys are taken."""
    deliveries = [each.delivery for each in submissions]
    for delivery in deliveries:
        delivery.run_at = _NOW if delivery.due_at <= delivery.created_at else delivery.due_at
    plain = [each.delivery for each in submissions if not each.order_keys]
    stored = batches.insert(plain) if plain else set()
    for each in submissions:
        if each.order_keys:
            with transaction.atomic():
                turns = ordering.enqueue(each.delivery, each.order_keys)
                if batches.insert([each.delivery]):
                    Turn.objects.bulk_create(turns)
                    stored.add(each.delivery.id)
                else:
                    transaction.set_rollback(True)
    new = [delivery for delivery in deliveries if delivery.id in stored]
    transaction.on_commit(partial(_announce, new, any(delivery.run_at is _NOW for delivery in new)))
    for delivery in deliveries:
        del delivery.run_at  # It may be an expression. Django reads it from the row if anyone asks.
    # If a commit was in doubt and is being repeated, the row in the way is the delivery's own.
    kept_out = [delivery for delivery in deliveries if delivery.id not in stored]
    return stored | batches.present(kept_out) if kept_out else stored


def _accept_all(submissions: Sequence[Submission]) -> list[Accepted | Exception]:
    refused: dict[object, BacklogFull] = {}
    for each in submissions:
        try:
            backlog.admit(each.route)
        except BacklogFull as error:
            refused[each.delivery.id] = error
    stored = store([each for each in submissions if each.delivery.id not in refused])

    def result(submission: Submission) -> Accepted | Exception:
        if submission.delivery.id in stored:
            return submission.delivery, True
        # A repeated request succeeds even if the backlog is full.
        if earlier := _earlier(submission.delivery):
            return (earlier, False) if is_same(submission.route, submission.write, earlier) else KeyReused()
        # If it was not refused, the delivery with this key was pruned just now.
        return refused.get(submission.delivery.id) or _accept_all([submission])[0]

    return [result(each) for each in submissions]


def _announce(deliveries: Sequence[Delivery], any_due: bool) -> None:
    for delivery in deliveries:
        events.stored(id=str(delivery.id), upstream=delivery.upstream)
    if any_due:
        wakeups.send()


def _earlier(new: Delivery) -> Delivery | None:
    """The delivery that has this one's idempotency key already."""
    if not new.idempotency_key:
        return None
    # The exclusion repeats the indexes' condition, without which SQLite does not use them.
    keyed = Delivery.objects.exclude(idempotency_key="").filter(idempotency_key=new.idempotency_key)
    if new.caller_id is None:
        keyed = keyed.filter(caller_name=new.caller_name, upstream=new.upstream)
    else:
        keyed = keyed.filter(caller=new.caller_id)
    return next(iter(keyed.defer(*Delivery.BULKY).order_by()), None)


_group_commit = per_process(lambda: GroupCommit(_accept_all))
