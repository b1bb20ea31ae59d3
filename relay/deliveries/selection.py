"""Filters that select deliveries. The admin, the REST API and the command share them."""

from contextlib import suppress
from datetime import datetime
from functools import reduce
from operator import or_
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django_filters import FilterSet

from relay.config.schema import WRITES
from relay.deliveries.states import State
from relay.models import TO_ENDPOINTS, Attempt, Delivery, Turn
from relay.reads.pasted_urls import called_at
from relay.routes import route_names
from seawall.ids import made
from seawall.interfaces.history.filters import AnyCaseFilter, PastFilter, TextFilter
from seawall.interfaces.history.selection import Selection
from seawall.interfaces.parsing import spelled_as

Deliveries = QuerySet[Delivery]


class DeliveryFilter(FilterSet):
    state = AnyCaseFilter(State.values, help_text="only deliveries in this state")
    upstream = TextFilter(method="to", help_text="only deliveries to this upstream")
    caller = TextFilter(field_name="caller_name", help_text="only deliveries from this user")
    method = AnyCaseFilter(
        [each.lower() for each in WRITES], lookup_expr="iexact", help_text="only deliveries with this method"
    )
    path = TextFilter(field_name="target", lookup_expr="startswith", help_text="only paths that start so")
    idempotency_key = TextFilter(method="with_key", help_text="only deliveries with this key of a caller")
    order_key = TextFilter(method="in_order", help_text="only deliveries with this order key")
    detail = TextFilter(lookup_expr="icontains", help_text="only those whose detail has this, such as 503")
    since = PastFilter(method="stored", help_text="stored since this time, or this long ago, such as 2h")
    until = PastFilter(method="stored", help_text="stored before this time, or this long ago")
    search = TextFilter(
        method="found_by",
        help_text="an id, any key or a request id, or part of a path, a relay URL, a caller or an error",
    )

    def to(self, deliveries: Deliveries, _: str, upstream: str) -> Deliveries:
        return deliveries.filter(upstream=spelled_as(upstream, route_names()))

    def with_key(self, deliveries: Deliveries, _: str, key: str) -> Deliveries:
        # The exclusion is the condition of the key's index, which is not used without it.
        return deliveries.exclude(idempotency_key="").filter(idempotency_key=key)

    def in_order(self, deliveries: Deliveries, _: str, key: str) -> Deliveries:
        return deliveries.filter(id__in=Turn.objects.filter(key=key).values("delivery"))

    def stored(self, deliveries: Deliveries, bound: str, moment: datetime) -> Deliveries:
        return made(deliveries, bound, moment)

    def found_by(self, deliveries: Deliveries, _: str, text: str) -> Deliveries:
        """Try the text as a key, an id and a URL first, because only the last query reads the whole table."""
        keyed, ordered = self.with_key(deliveries, "", text), self.in_order(deliveries, "", text)
        # A path is the order key of its PUTs, which must not hide the other writes that have it in theirs.
        exact = [each for each in ([keyed] if text.startswith("/") else [keyed, ordered]) if each.exists()]
        if exact:
            return reduce(or_, exact)
        with suppress(ValueError):  # A request id may look like an id.
            if (named := deliveries.filter(id=UUID(text))).exists():
                return named
        if urls := [Q(upstream=upstream, target__startswith=target) for upstream, target in called_at(text)]:
            return deliveries.filter(Q(*urls, _connector=Q.OR))
        failed = Attempt.objects.filter(Q(error__icontains=text) | Q(answer__icontains=text))
        return deliveries.filter(
            Q(target__icontains=text)
            | Q(id__in=Turn.objects.filter(key=text).values("delivery"))
            | Q(caller_name__icontains=text)
            | Q(detail__icontains=text)
            | Q(trace__iendswith=f" {text}")
            | Q(trace__icontains=f" {text} ")
            | Exists(failed.filter(delivery=OuterRef("pk")))
        )


class DeliverySelection(Selection[Delivery]):
    model, filter_set, bulky = Delivery, DeliveryFilter, Delivery.BULKY
    attempt_field = "attempt_count"

    @classmethod
    def selectable(cls) -> Deliveries:
        """Messages to webhook endpoints follow other rules, and are handled through their endpoints."""
        return Delivery.objects.exclude(upstream=TO_ENDPOINTS)
