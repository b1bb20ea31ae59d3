"""Storing a write as a delivery, once for each idempotency key."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from django.db import connection, transaction
from django.db.models.functions import Now

from jobs.sql import batches, rows
from relay import events
from relay.deliveries import backlog, ordering, wakeups
from relay.deliveries.fingerprints import Write, fingerprint, is_same
from relay.deliveries.group_commit import GroupCommit
from relay.errors import BacklogFull, KeyReused
from relay.models import Delivery
from relay.routes import Route
from seawall.identities import Identity
from seawall.processes.state import per_process
from seawall.telemetry import traces

Accepted = tuple[Delivery, bool]  # The write's delivery, and whether this call stored it.

GROUP_LOCK_TIMEOUT = 50  # Milliseconds.

_NOW: Any = Now()


class Submission(NamedTuple):
    route: Route
    write: Write
    delivery: Delivery
    order_keys: ordering.Keys


def prepare(
    route: Route, caller: Identity, write: Write, key: str = "", body: bytes | None = None
) -> Submission:
    """`body` is stored in place of the write's own, by which a repeat is recognised. No I/O happens here."""
    delivery = Delivery(
        upstream=route.name,
        caller_id=caller.user_id,
        caller_name=caller.name[:255],
        idempotency_key=key,
        fingerprint=fingerprint(route, write) if key else "",
        method=write.method,
        target=write.target,
        headers=write.headers,
        body=write.body if body is None else body,
        trace=traces.saved(),
    )
    delivery.take_retries_from(route.relay.delivery)
    delivery.due_at = write.when.counted_from(delivery.created_at)
    keys = ordering.keys_of(route, write, caller.user_id, is_delayed=delivery.due_at > delivery.created_at)
    return Submission(route, write, delivery, keys)


def accept(submission: Submission) -> Accepted:
    """Store a write on this thread's connection, and so in its transaction if it has one."""
    [result] = _accept_all([submission])
    if isinstance(result, Exception):
        raise result
    return result


async def accept_in_group(submission: Submission) -> Accepted:
    """Store a write from the event loop. It returns after the commit."""
    return await _group_commits()[bool(submission.order_keys.chosen)].submit(submission)


def store(submissions: Sequence[Submission]) -> set[object]:
    """Return the ids of those that are stored, all in one commit. The others' idempotency keys are taken."""
    if not submissions:
        return set()
    deliveries = [each.delivery for each in submissions]
    for each in submissions:
        each.delivery.in_line = any(each.order_keys)
        each.delivery.run_at = (
            _NOW if each.delivery.due_at <= each.delivery.created_at else each.delivery.due_at
        )
    chosen = {digest for each in submissions for digest in each.order_keys.chosen}
    with transaction.atomic() if any(it.in_line for it in deliveries) else nullcontext():
        if chosen and len(submissions) > 1 and connection.vendor == "postgresql":
            # A key may be locked for long. The group then fails, and each of its writes waits alone.
            rows.fetch(f"SET LOCAL lock_timeout = {GROUP_LOCK_TIMEOUT}")
        ordering.lock(chosen)
        stored = batches.insert(deliveries)
        new = [each for each in submissions if each.delivery.id in stored]
        ordering.enqueue((each.delivery, each.order_keys) for each in new)
    is_due = any(each.delivery.run_at is _NOW for each in new)
    transaction.on_commit(partial(_announce, [each.delivery for each in new], is_due))
    for delivery in deliveries:
        del delivery.run_at  # It may be an expression. Django reads it from the row if anyone asks.
    return stored


def _accept_all(submissions: Sequence[Submission]) -> list[Accepted | Exception]:
    refused: dict[object, BacklogFull] = {}
    for each in submissions:
        try:
            backlog.admit(each.route)
        except BacklogFull as error:
            refused[each.delivery.id] = error
    stored = store([each for each in submissions if each.delivery.id not in refused])
    # This may be a repeat after a commit that was in doubt, and then a row may be there already.
    if left_out := [each.delivery for each in submissions if each.delivery.id not in stored]:
        stored |= batches.present(left_out)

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


# Writes with a chosen order key may wait for a lock, so they have writers of their own.
_group_commits = per_process(lambda: [GroupCommit(_accept_all), GroupCommit(_accept_all)])
