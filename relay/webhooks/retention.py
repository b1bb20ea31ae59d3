"""Deletes old webhooks and messages. A received webhook stays until its handling has succeeded."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from jobs.models import Job
from jobs.models import State as JobState
from relay.config import config
from relay.deliveries.states import State
from relay.models import TO_ENDPOINTS, Delivery, Message, Webhook
from relay.webhooks.sending import endpoints
from seawall import cancellation
from seawall.ids import made

BATCH = 500

_JOB_SUCCEEDED = Exists(Job.objects.filter(id=OuterRef("job_id"), state=JobState.SUCCEEDED))
_DELIVERED = Exists(Delivery.objects.filter(id=OuterRef("delivery_id"), state=State.DELIVERED))
# Whether a received webhook's job and delivery, of those that it has, have succeeded.
HAS_SUCCEEDED = (Q(job_id=None) | _JOB_SUCCEEDED) & (Q(delivery_id=None) | _DELIVERED)


def prune(now: datetime) -> None:
    endpoints.seal_again()  # First, because an operator is about to drop the former key.
    before = now - timedelta(seconds=config().webhooks.keep)
    # This is noted at once, because the job and the delivery are pruned sooner than the webhook is.
    for batch in _batches(unhandled := Webhook.objects.filter(handled_at=None)):
        with transaction.atomic():
            list(unhandled.filter(id__in=batch).select_for_update().values_list("id"))  # Against a replay.
            unhandled.filter(HAS_SUCCEEDED, id__in=batch).update(handled_at=now)
            # The one of the two that has succeeded may be gone by the time that the other has.
            unhandled.filter(_JOB_SUCCEEDED, id__in=batch).update(job_id=None)
            unhandled.filter(_DELIVERED, id__in=batch).update(delivery_id=None)
    _delete(made(Webhook.objects.filter(handled_at__lt=before), "until", before))
    for state in (State.DELIVERED, State.FAILED, State.CANCELLED):
        _delete(Delivery.objects.filter(state=state, upstream=TO_ENDPOINTS, finished_at__lt=before))
    is_used = Exists(Delivery.objects.filter(message_id=OuterRef("id")))
    _delete(made(Message.objects.filter(~is_used), "until", before))


def _delete(old: QuerySet[Any]) -> None:
    for batch in _batches(old):
        with transaction.atomic():
            # Django deletes by id alone, so without the lock it could take one that has just been replayed.
            still_old = list(old.filter(id__in=batch).select_for_update().values_list("id", flat=True))
            old.model.objects.filter(id__in=still_old).only("id").delete()


def _batches(rows: QuerySet[Any]) -> Iterator[list[UUID]]:
    ids, batch = rows.order_by("id").values_list("id", flat=True), [UUID(int=0)]
    while batch := list(ids.filter(id__gt=batch[-1])[:BATCH]):
        cancellation.check()
        yield batch
