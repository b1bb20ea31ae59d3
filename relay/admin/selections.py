"""The filters of the lists of received webhooks and of endpoints."""

from contextlib import suppress
from uuid import UUID

from django.db.models import Q, QuerySet
from django_filters import FilterSet

from relay.models import Endpoint, Webhook
from relay.webhooks import listing
from seawall.interfaces.history.filters import AnyCaseFilter, TextFilter
from seawall.interfaces.history.selection import Selection

Webhooks = QuerySet[Webhook]
Endpoints = QuerySet[Endpoint]

ENDPOINT_STATES = {
    "enabled": Q(disabled_at=None),
    "failing": Q(disabled_at=None, failing_since__isnull=False),
    "disabled": Q(disabled_at__isnull=False),
}


class WebhookFilter(listing.WebhookFilter):
    order_key = TextFilter()
    search = TextFilter(method="found_by")

    def found_by(self, webhooks: Webhooks, _: str, text: str) -> Webhooks:
        """Try the text as an id first, because only the last query reads the whole table."""
        if (named := self.with_id(webhooks, "", text)).exists():
            return named
        with suppress(ValueError):
            if (named := webhooks.filter(id=UUID(text))).exists():
                return named
        return webhooks.filter(Q(type__icontains=text) | Q(provider_id__icontains=text) | Q(order_key=text))


class WebhookSelection(listing.WebhookSelection):
    filter_set = WebhookFilter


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
