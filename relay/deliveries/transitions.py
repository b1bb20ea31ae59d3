"""Changes to a stored delivery's state. Each locks its rows, so that two cannot interleave."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from uuid import UUID

from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from cache_app.operations import literal_cache
from jobs.sql import batches, rows
from jobs.sql.mapper import Mapper
from relay import events
from relay.deliveries import notifications, ordering, retry_safety, wakeups
from relay.deliveries.outages import Candidate
from relay.deliveries.states import CANCELLABLE, OPEN, REPLAYABLE, SETTLEABLE, State
from relay.models import TO_ENDPOINTS, Delivery
from relay.reads.keys import invalidated_by
from relay.routes import delivery_policy, find_route
from seawall.formatting import one_line, shorten
from seawall.telemetry import request_ids

_CHANGING = (
    *("state", "detail", "in_doubt", "resend_allowed", "attempt_count", "failures", "failed_at"),
    *("awaits_recovery", "run_at", "finished_at", "lease_until"),
)
_LOADED = ("id", "upstream", "method", "sender", "in_line", "trace", "retries", "retry_delay", "due_at")
_LOCKED = Mapper(Delivery, (*_LOADED, *_CHANGING))
_TAGS_AT_ONCE = 500


# Transitions made by operators and callers. Each returns False if the delivery's state does not allow it.


@transaction.atomic
def settle(delivery: Delivery, actor: str, *, arrived: bool) -> bool:
    """Record what a person found out about an `unknown` delivery."""
    if not _lock_to_act(delivery, SETTLEABLE, f"Settled as {'delivered' if arrived else 'failed'}", actor):
        return False
    delivery.in_doubt = False
    move(delivery, State.DELIVERED if arrived else State.FAILED, f"Settled by {actor}")
    invalidate_reads([(delivery, {})] if arrived else [])
    save([delivery], "acts")
    return True


@transaction.atomic
def cancel(delivery: Delivery, actor: str) -> bool:
    """Cancel a delivery, so that no further attempt begins."""
    if not _lock_to_act(delivery, CANCELLABLE, "Cancelled", actor):
        return False
    move(delivery, State.CANCELLED, f"Cancelled by {actor}")
    save([delivery], "acts")
    return True


@transaction.atomic
def replay(delivery: Delivery, actor: str, *, out_of_order: bool = False) -> bool:
    """Send a delivery again under the same id, so an upstream that honours the key processes it once."""
    ordering.lock_for_requeue(delivery)
    verb = "Replayed"
    if ordering.overtaken([delivery.id]):
        verb = "Replayed out of order"
        if not out_of_order:
            return False
    if not _lock_to_act(delivery, REPLAYABLE, verb, actor):
        return False
    _start_again(delivery, f"{verb} by {actor}")
    ordering.requeue(delivery)
    return True


@transaction.atomic
def resend(delivery: Delivery, actor: str) -> bool:
    """Send an `unknown` delivery again. It has held its order keys all along."""
    if not _lock_to_act(delivery, SETTLEABLE, "Resent", actor):
        return False
    delivery.resend_allowed = True
    _start_again(delivery, f"Resent by {actor}")
    return True


@transaction.atomic
def send_now(delivery: Delivery, actor: str) -> bool:
    """End a delivery's pause between attempts. Its caller's delay and its order keys still hold."""
    if delivery.due_at > timezone.now() or not _lock_to_act(
        delivery, [State.PENDING], "Send now requested", actor
    ):
        return False
    if delivery.run_at:
        delivery.run_at = min(delivery.run_at, delivery.due_at)
    save([delivery], "acts")
    return True


def lock(delivery: Delivery) -> bool:
    """Lock a delivery and read its state again. Return False if it was pruned just now."""
    names = [*_CHANGING, "acts", "response_status"]
    try:
        delivery.refresh_from_db(fields=names, from_queryset=Delivery.objects.select_for_update(no_key=True))
    except Delivery.DoesNotExist:
        return False
    return True


def _lock_to_act(delivery: Delivery, states: Collection[State], what: str, actor: str) -> bool:
    if not lock(delivery) or delivery.state not in states:
        return False
    delivery.acts = [*delivery.acts, [timezone.now().isoformat(), what, actor[:200]]][-Delivery.ACTS_KEPT :]
    transaction.on_commit(wakeups.send)
    return True


def _start_again(delivery: Delivery, detail: str) -> None:
    delivery.take_retries_from(delivery_policy(delivery.upstream))
    move(delivery, State.PENDING, detail)
    delivery.failures, delivery.due_at, delivery.run_at = 0, timezone.now(), Now()
    delivery.failed_at, delivery.awaits_recovery = None, False
    others = ["acts", "due_at", "queue", "retries", "retry_delay"]
    delivery.save(update_fields=[*_CHANGING, *others])
    del delivery.run_at  # It is an expression. Django reads it from the row if anyone asks.


# The parts of a transition, also for those that senders make. The caller provides the transaction.


def locked(ids: Collection[UUID]) -> list[Delivery]:
    """Lock and load what a transition needs of these deliveries."""
    sql = f"SELECT {_LOCKED.columns} FROM {_LOCKED.table} WHERE id IN ({rows.marks(ids)}) ORDER BY id"
    return _LOCKED.instances(f"{sql} {rows.locking('FOR NO KEY UPDATE')}", [*ids])


def is_repeatable(write: Delivery | Candidate) -> bool:
    route = find_route(write.upstream)
    allows_resends = write.upstream == TO_ENDPOINTS or (route is not None and route.allows_resends)
    return retry_safety.is_repeatable(write.method, allows_resends)


def leave_unknown(ids: Collection[UUID]) -> None:
    """For pending deliveries that may have been processed, and may no longer be sent again."""
    pending = [delivery for delivery in locked(ids) if delivery.state == State.PENDING]
    for delivery in pending:
        move(delivery, State.UNKNOWN, delivery.detail)
    save(pending)


def move(delivery: Delivery, state: State, detail: str) -> None:
    delivery.state, delivery.detail = state, shorten(one_line(detail), 300)
    delivery.run_at = delivery.lease_until = None
    delivery.finished_at = None if state in OPEN else timezone.now()
    if state == State.DELIVERED:
        delivery.in_doubt = False


def save(deliveries: Sequence[Delivery], *more: str) -> None:
    batches.update(deliveries, [*_CHANGING, *more])
    if ended := [delivery for delivery in deliveries if delivery.state not in OPEN]:
        for delivery in ended:
            notifications.announce(delivery)
        transaction.on_commit(partial(_after_ending, ended), robust=True)


def invalidate_reads(written: Sequence[tuple[Delivery, Mapping[str, str]]]) -> None:
    """Each delivery may have been processed, and comes with the headers of its response."""
    tags: set[str] = set()
    for delivery, received in written:
        if (route := find_route(delivery.upstream)) and route.has_cached_reads:
            tags |= invalidated_by(route, delivery.method, delivery.target, delivery.headers, received)
    while tags:
        literal_cache.invalidate(*(tags.pop() for _ in range(min(len(tags), _TAGS_AT_ONCE))))


def _after_ending(deliveries: Sequence[Delivery]) -> None:
    for delivery in deliveries:
        id, upstream = str(delivery.id), delivery.upstream
        token = request_ids.current.set(request_ids.current.get() or delivery.request_id)
        if delivery.state == State.DELIVERED:
            events.delivered(id=id, upstream=upstream)
        else:
            events.undelivered(id=id, upstream=upstream, state=str(delivery.state), detail=delivery.detail)
        request_ids.current.reset(token)
