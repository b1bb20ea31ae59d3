from collections.abc import Callable
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpResponseBase
from django.urls import reverse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema, extend_schema_view
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from relay.api import serializers
from relay.api.serializers import DeliveryDetailSerializer, DeliverySelectionSerializer
from relay.deliveries import operations
from relay.deliveries.selection import DeliveryFilter, DeliverySelection
from relay.messages import responses, rewriting
from relay.models import Delivery
from relay.routes import find_route
from seawall.interfaces.api import Conflict, Filters, IsOperator, NewestFirst, ProblemView, answers
from seawall.interfaces.api.history import AppliedSerializer, apply_to_many
from seawall.operators import is_operator

F = TypeVar("F", bound=Callable[..., Any])

_STATUS = OpenApiParameter("Seawall-Status", int, "header", description="The upstream's.", response=[200])
_BODY = OpenApiResponse(OpenApiTypes.BINARY, "The upstream's body, with its headers.")


def _on_one(request: Any = None) -> Callable[[F], F]:
    return extend_schema(request=request, responses=answers({200: DeliveryDetailSerializer}, 409))


def _on_many(verb: str, request: Any = DeliverySelectionSerializer) -> Callable[[F], F]:
    return extend_schema(f"deliveries_{verb}_many", request=request, responses=AppliedSerializer)


@extend_schema_view(
    list=extend_schema(
        description="List deliveries, newest first. A caller sees its own, and an operator all."
    ),
    retrieve=extend_schema(description="A delivery with each attempt's status and timing."),
)
class Deliveries(
    ProblemView, mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Delivery]
):
    queryset = DeliverySelection.selectable().defer(*Delivery.BULKY)
    lookup_field = "id"
    lookup_value_converter = "uuid"
    filter_backends = [Filters]
    filterset_class = DeliveryFilter
    pagination_class = NewestFirst

    def get_permissions(self) -> list[Any]:
        for_callers = self.action in ("list", "retrieve", "latest_response", "cancel")
        return [IsAuthenticated() if for_callers else IsOperator()]

    def get_queryset(self) -> QuerySet[Delivery]:
        deliveries, user = super().get_queryset(), self.request.user
        # This is schema generation. Filtering on None would match the deliveries that have no caller.
        if user.pk is None:
            return deliveries.none()
        return deliveries if is_operator(user) else deliveries.filter(caller=user.pk)

    def get_serializer_class(self) -> Any:
        return serializers.DeliverySerializer if self.action == "list" else DeliveryDetailSerializer

    def filter_queryset(self, queryset: Any) -> Any:
        return super().filter_queryset(queryset) if self.action == "list" else queryset

    @extend_schema("deliveries_response", parameters=[_STATUS], responses={(200, "*/*"): _BODY})
    @action(detail=True, url_path="response")
    def latest_response(self, request: Request, id: UUID) -> HttpResponseBase:
        """The upstream's latest response. It is always 200, so that its 401 or 404 is not taken for ours."""
        delivery = self.get_object()
        if delivery.bodies_expired:
            raise NotFound("The response has expired, after `delivery.keep_bodies`.", "response_expired")
        if (stored := delivery.latest_response) is None:
            raise NotFound("The upstream has not answered, or its body was not kept.", "no_response")
        if route := find_route(delivery.upstream):
            mount = reverse("seawall_relay:relay", kwargs={"upstream": route.name, "path": ""})
            stored = rewriting.for_caller(stored, route, delivery.target, request.build_absolute_uri(mount))
        response = responses.to_django(stored._replace(status=200))
        response["Seawall-Status"] = stored.status
        return response

    @_on_one()
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: UUID) -> Response:
        """Send a pending delivery no more, or give up on a failed one. A caller may cancel its own."""
        return self._apply_to_one(operations.CANCEL)

    @_on_one(serializers.ReplaySerializer)
    @action(detail=True, methods=["post"])
    def replay(self, request: Request, id: UUID) -> Response:
        """Send a failed or cancelled delivery again, under the same id, with all its retries."""
        has_json = "json" in request.content_type.lower()  # The body is optional, so a form's is ignored.
        if has_json and self.read(serializers.ReplaySerializer)["out_of_order"]:
            return self._apply_to_one(operations.REPLAY_OUT_OF_ORDER)
        return self._apply_to_one(operations.REPLAY)

    @_on_one()
    @action(detail=True, methods=["post"])
    def resend(self, request: Request, id: UUID) -> Response:
        """Send an unknown delivery again, although the upstream may have processed it."""
        return self._apply_to_one(operations.RESEND)

    @_on_one()
    @action(detail=True, methods=["post"], url_path="send-now")
    def send_now(self, request: Request, id: UUID) -> Response:
        """End the pause before a pending delivery's next attempt, and its upstream's wait in an outage."""
        applied = operations.SEND_NOW.apply(DeliverySelection.of([id]), self.actor)
        delivery = self.get_object()
        if not applied.changed:
            rule = operations.SEND_NOW.rule
            raise Conflict(f"The delivery's state is {delivery.state}. {rule}", "wrong_state")
        return Response(DeliveryDetailSerializer(delivery).data)

    @_on_one(serializers.VerdictSerializer)
    @action(detail=True, methods=["post"])
    def settle(self, request: Request, id: UUID) -> Response:
        """Record whether the upstream processed an unknown delivery. Nothing is sent."""
        return self._apply_to_one(operations.SETTLE[self.read(serializers.VerdictSerializer)["state"]])

    @_on_many("cancel")
    @action(detail=False, methods=["post"], url_path="cancel")
    def cancel_many(self, request: Request) -> Response:
        """Cancel up to 1,000 deliveries, each line from its back. Without a state, the pending ones."""
        return self._apply_to_many(operations.CANCEL, self.read(DeliverySelectionSerializer))

    @_on_many("replay", serializers.ReplayManySerializer)
    @action(detail=False, methods=["post"], url_path="replay")
    def replay_many(self, request: Request) -> Response:
        """Replay up to 1,000 deliveries, oldest first. A filter without a state takes the failed ones."""
        given = self.read(serializers.ReplayManySerializer)
        replay = operations.REPLAY_OUT_OF_ORDER if given["out_of_order"] else operations.REPLAY
        return self._apply_to_many(replay, given)

    @_on_many("resend")
    @action(detail=False, methods=["post"], url_path="resend")
    def resend_many(self, request: Request) -> Response:
        """Send up to 1,000 unknown deliveries again, oldest first."""
        return self._apply_to_many(operations.RESEND, self.read(DeliverySelectionSerializer))

    @_on_many("send_now")
    @action(detail=False, methods=["post"], url_path="send-now")
    def send_now_many(self, request: Request) -> Response:
        """Send up to 1,000 pending deliveries now, oldest first."""
        return self._apply_to_many(operations.SEND_NOW, self.read(DeliverySelectionSerializer))

    @_on_many("settle", serializers.VerdictOnManySerializer)
    @action(detail=False, methods=["post"], url_path="settle")
    def settle_many(self, request: Request) -> Response:
        """Settle up to 1,000 unknown deliveries, which must be named one by one."""
        given = self.read(serializers.VerdictOnManySerializer)
        return self._apply_to_many(operations.SETTLE[given["state"]], given)

    def _apply_to_one(self, what: operations.DeliveryAction) -> Response:
        delivery = self.get_object()
        # Only operators are audited, because callers' own cancellations would crowd out their records.
        if not what.change(delivery, self.actor, recorded=is_operator(self.request.user)):
            if what is operations.REPLAY and delivery.state in what.states:
                raise Conflict(operations.OVERTAKEN, "overtaken")
            raise Conflict(f"The delivery's state is {delivery.state}. {what.rule}", "wrong_state")
        return Response(DeliveryDetailSerializer(delivery).data)

    def _apply_to_many(self, what: operations.DeliveryAction, given: dict[str, Any]) -> Response:
        return apply_to_many(what, DeliverySelection, given, self.actor)
