"""The filters of the lists of received webhooks and of endpoints."""

from contextlib import suppress
from datetime import datetime
from uuid import UUID

from django.db.models import Q, QuerySet
from django_filters import FilterSet

from relay.models import Endpoint, Webhook
from relay.webhooks.retention import HAS_SUCCEEDED
from seawall.ids import made
from seawall.interfaces.history.filters import AnyCaseFilter, PastFilter, TextFilter
from seawall.interfaces.history.selection import Selection

Webhooks = QuerySet[Webhook]
Endpoints = QuerySet[Endpoint]

WEBHOOK_STATES = {
    "handled": Q(handled_at__isnull=False) | HAS_SUCCEEDED,
    "unhandled": Q(handled_at=None) & ~HAS_SUCCEEDED,
}
ENDPOINT_STATES = {
    "enabled": Q(disabled_at=None),
    "failing": Q(disabled_at=None, failing_since__isnull=False),
    "disabled": Q(disabled_at__isnull=False),
}


class WebhookFilter(FilterSet):
    state = AnyCaseFilter(WEBHOOK_STATES, method="in_state")
    source = TextFilter()
    type = TextFilter()
    provider_id = TextFilter(method="with_id")
    order_key = TextFilter()
    since = PastFilter(method="received")
    until = PastFilter(method="received")
    search = TextFilter(method="found_by")

    def in_state(self, webhooks: Webhooks, _: str, state: str) -> Webhooks:
        return webhooks.filter(WEBHOOK_STATES[state])

    def with_id(self, webhooks: Webhooks, _: str, id: str) -> Webhooks:
        # The exclusion is the condition of the id's index, which is not used without it.
        return webhooks.exclude(provider_id="").filter(provider_id=id)

    def received(self, webhooks: Webhooks, bound: str, moment: datetime) -> Webhooks:
        return made(webhooks, bound, moment)

    def found_by(self, webhooks: Webhooks, _: str, text: str) -> Webhooks:
        """Try the text as an id first, because only the last query reads the whole table."""
        if (named := self.with_id(webhooks, "", text)).exists():
            return named
        with suppress(ValueError):
            if (named := webhooks.filter(id=UUID(text))).exists():
                return named
        return webhooks.filter(Q(type__icontains=text) | Q(provider_id__icontains=text) | Q(order_key=text))


class WebhookSelection(Selection[Webhook]):
    model, filter_set, bulky = Webhook, WebhookFilter, ("stored_body", "stored_headers")


class EndpointFilter(FilterSet):
    state = AnyCaseFilter(ENDPOINT_STATES, method="in_state")
    owner = TextFilter()
    search = TextFilter(method="found_by")

    def in_state(self, endpoints: Endpoints, _: str, state: str) -> Endpoints:
        return endpoints.filter(ENDPOINT_STATES[state])

    def found_by(self, endpoints: Endpoints, _: str, text: str) -> Endpoints:
        if (owned := endpoints.filter(owner=text)).exists():
            return owned
        with suppress(ValueError):
            return endpoints.filter(id=UUID(text))
        return endpoints.filter(Q(owner__icontains=text) | Q(host__icontains=text))


class EndpointSelection(Selection[Endpoint]):
    model, filter_set, bulky = Endpoint, EndpointFilter, ()
