"""The queries behind lists of received webhooks, and of an endpoint's messages. None reads a body."""

from collections.abc import Collection
from datetime import datetime
from itertools import product
from typing import Any
from uuid import UUID

from django.db.models import Case, Exists, OuterRef, Q, QuerySet, Value, When
from django_filters import FilterSet

from jobs.models import Job
from jobs.models import State as JobState
from relay.config import config
from relay.deliveries.states import State
from relay.models import Delivery, Webhook
from relay.webhooks.retention import HAS_SUCCEEDED
from relay.webhooks.sending import endpoints
from seawall.ids import made
from seawall.interfaces.history.filters import AnyCaseFilter, PastFilter, TextFilter
from seawall.interfaces.history.selection import Selection
from seawall.interfaces.parsing import spelled_as

Webhooks = QuerySet[Webhook]

HANDLING_STATES = PENDING, SUCCEEDED, FAILED = "pending", "succeeded", "failed"


def _may_succeed(model: Any, column: str, success: str) -> Q:
    hopeful = model.objects.filter(Q(finished_at=None) | Q(state=success), id=OuterRef(column))
    return Q(**{column: None}) | Q(Exists(hopeful))


def with_state(webhooks: Webhooks) -> Webhooks:
    """Adds the `state` of their handling. It is `failed` if a job or a delivery has ended without success."""
    has_not_failed = _may_succeed(Job, "job_id", JobState.SUCCEEDED)
    has_not_failed &= _may_succeed(Delivery, "delivery_id", State.DELIVERED)
    return webhooks.annotate(
        state=Case(
            When(Q(handled_at__isnull=False) | HAS_SUCCEEDED, then=Value(SUCCEEDED)),
            When(has_not_failed, then=Value(PENDING)),
            default=Value(FAILED),
        )
    )


class WebhookFilter(FilterSet):
    source = TextFilter(method="sent_by", help_text="only webhooks from this source")
    type = TextFilter(help_text="only webhooks of this type")
    provider_id = TextFilter(method="with_id", help_text="only the webhook that its provider gave this id")
    state = AnyCaseFilter(HANDLING_STATES, method="handled", help_text="only those whose handling is so")
    since = PastFilter(method="stored", help_text="received since this time, or this long ago, such as 2h")
    until = PastFilter(method="stored", help_text="received before this time, or this long ago")

    def filter_queryset(self, queryset: Webhooks) -> Any:
        return super().filter_queryset(with_state(queryset))

    def sent_by(self, webhooks: Webhooks, _: str, source: str) -> Webhooks:
        return webhooks.filter(source=spelled_as(source, config().webhooks.sources))

    def with_id(self, webhooks: Webhooks, _: str, id: str) -> Webhooks:
        return webhooks.exclude(provider_id="").filter(provider_id=id)  # The condition of its index.

    def handled(self, webhooks: Webhooks, _: str, state: str) -> Webhooks:
        indexed = webhooks if state == SUCCEEDED else webhooks.filter(handled_at=None)
        return indexed.filter(Q(state=state))

    def stored(self, webhooks: Webhooks, bound: str, moment: datetime) -> Webhooks:
        return made(webhooks, bound, moment)


class WebhookSelection(Selection[Webhook]):
    model, filter_set, bulky = Webhook, WebhookFilter, ("stored_body", "stored_headers")


def messages_near(
    endpoint_id: UUID, states: Collection[str], count: int, beyond: UUID | None = None, *, newer: bool = False
) -> QuerySet[Delivery]:
    """The `count` deliveries to an endpoint that are next older, or next `newer`, than `beyond`.

    An endpoint's index is in order of age only within one state, so each state has its own query.
    """
    ids: list[UUID] = []
    for state, is_parked in product(states, (False, True)):
        # `Value` gives `= false`. SQLite would not look a bare `NOT` up in the index.
        rows = endpoints.messages_of(endpoint_id, State(state)).filter(awaits_recovery=Value(is_parked))
        if beyond:
            rows = rows.filter(id__gt=beyond) if newer else rows.filter(id__lt=beyond)
        ids += rows.order_by("id" if newer else "-id").values_list("id", flat=True)[:count]
    return Delivery.objects.filter(id__in=sorted(ids, reverse=not newer)[:count]).defer(*Delivery.BULKY)
