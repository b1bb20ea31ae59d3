"""Expiring bodies, and deleting finished deliveries. A failed or unknown one stays until a person acts."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from relay import events
from relay.deliveries import ordering
from relay.deliveries.overview import upstreams_with
from relay.deliveries.states import State
from relay.models import Attempt, Delivery
from relay.routes import delivery_policy
from seawall import cancellation

_BATCH = 500


def prune(now: datetime) -> int:
    count = 0
    for state in (State.DELIVERED, State.CANCELLED):
        for upstream in upstreams_with(state):
            policy = delivery_policy(upstream)
            finished = Delivery.objects.filter(state=state, upstream=upstream).order_by()
            old = finished.filter(finished_at__lt=now - timedelta(seconds=policy.keep))
            # A delivery that is still `in_line` has yet to release its order keys, so it stays.
            count += _delete(old.filter(in_line=False))
            if state == State.DELIVERED:  # A cancelled one keeps its body, because it can be replayed.
                _expire_bodies(finished.filter(finished_at__lt=now - timedelta(seconds=policy.keep_bodies)))
    with transaction.atomic():
        ordering.forget_locks()
    if count:
        events.pruned(count=count)
    return count


def _delete(old: QuerySet[Delivery]) -> int:
    count = 0
    for batch in _batches(old):
        with transaction.atomic():
            # Django deletes by id alone, so without the lock it could take one that has just been replayed.
            still_old = list(old.filter(id__in=batch).select_for_update().values_list("id", flat=True))
            ordering.remember_overtaking(still_old)
            Delivery.objects.filter(id__in=still_old).only("id").delete()
        count += len(still_old)
    return count


def _expire_bodies(old: QuerySet[Delivery]) -> None:
    for batch in _batches(old.filter(bodies_expired=False)):
        Attempt.objects.filter(delivery__in=batch).exclude(answer="").update(answer="")
        Delivery.objects.filter(id__in=batch).update(
            headers={}, body=b"", response_headers={}, response_body=None, bodies_expired=True
        )


def _batches(deliveries: QuerySet[Delivery]) -> Iterator[list[UUID]]:
    """Yield ids in batches, to hold SQLite's write lock briefly. A handled row must no longer match."""
    while batch := list(deliveries.values_list("id", flat=True)[:_BATCH]):
        cancellation.check()
        yield batch
