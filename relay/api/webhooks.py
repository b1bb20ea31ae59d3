"""Endpoints and messages, for publishers, and received webhooks, for operators."""

from typing import Any
from uuid import UUID

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import ValidationError
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from jobs import BacklogFull
from relay.api import webhook_serializers as shapes
from relay.config import config
from relay.config.schema import GROUP_PREFIX
from relay.deliveries.states import State
from relay.errors import BadKey, Refusal
from relay.models import Endpoint, Message, Webhook
from relay.webhooks import actions, listing, sealing
from seawall import problems
from seawall.http import idempotency_keys
from seawall.identities import identity_of
from seawall.interfaces.api import Conflict, Filters, NewestFirst, OperatorView, ProblemView, answers
from seawall.operators import is_operator

_KEY = OpenApiParameter("Idempotency-Key", str, "header", description="The same as `key`.")
_ONE_MESSAGE = "messages/<uuid:message_id>"


class IsPublisher(BasePermission):
    message = "This is for operators, and for the users and groups in webhooks.endpoints.publishers."

    def has_permission(self, request: Request, view: APIView) -> bool:
        if not (request.user and request.user.is_authenticated):
            return False
        user = identity_of(request.user)
        return user.operator or any(
            name.removeprefix(GROUP_PREFIX) in user.groups
            if name.startswith(GROUP_PREFIX)
            else name == user.name
            for name in config().webhooks.endpoints.publishers
        )


class _Uncached(ProblemView):
    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        response["Cache-Control"] = "no-store"
        return super().finalize_response(request, response, *args, **kwargs)


class _PublisherView(_Uncached):
    permission_classes = [IsPublisher]
    filter_backends: Any = []
    action: str

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """Every route checks its query, so that a misspelt or empty `owner` cannot reach all owners."""
        super().initial(request, *args, **kwargs)
        shape = shapes.MessageFilterSerializer if self.action == "messages" else shapes.PinSerializer
        paging = NewestFirst.parameters if self.action in ("list", "messages") else ()
        self.query = self.read_query(shape, besides=paging)
        # Only operators are audited, because customers' own changes would crowd out their records.
        self.publisher = actions.Publisher(self.actor, self.query.get("owner"), is_operator(request.user))

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, sealing.Unreadable):
            exc = Conflict(str(exc), "endpoint_unreadable")
        elif type(exc) is Refusal:
            exc = ValidationError(str(exc))
        return super().handle_exception(exc)


@extend_schema(parameters=[shapes.PinSerializer])
class Endpoints(_PublisherView, viewsets.GenericViewSet[Endpoint]):
    queryset = Endpoint.objects.none()  # For the schema. Rows are reached only through `self.publisher`.
    serializer_class = shapes.EndpointSerializer
    lookup_field = "id"
    lookup_value_converter = "uuid"
    pagination_class = NewestFirst

    def list(self, request: Request) -> Response:
        """List endpoints, newest first."""
        page = self.paginate_queryset(self.publisher.endpoints().defer("sealed"))
        return self.get_paginated_response(shapes.EndpointSerializer(page, many=True).data)

    @extend_schema(request=shapes.NewEndpointSerializer, responses={201: shapes.EndpointWithSecretSerializer})
    def create(self, request: Request) -> Response:
        """Store an endpoint. Show its `secret` to the owner, since it cannot be read again."""
        endpoint = self.publisher.subscribe(**self.read(shapes.NewEndpointSerializer))
        return Response(shapes.EndpointWithSecretSerializer(endpoint).data, 201)

    @extend_schema(responses=shapes.EndpointDetailSerializer)
    def retrieve(self, request: Request, id: UUID) -> Response:
        """An endpoint, with its URL."""
        return Response(shapes.EndpointDetailSerializer(self.publisher.endpoint(id)).data)

    @extend_schema(
        request=shapes.EndpointChangeSerializer,
        responses=answers({200: shapes.EndpointDetailSerializer}, 409),
    )
    def partial_update(self, request: Request, id: UUID) -> Response:
        """Change the fields that are given. A new URL also gets the messages that are still pending."""
        endpoint = self.publisher.change(id, **self.read(shapes.EndpointChangeSerializer, partial=True))
        return Response(shapes.EndpointDetailSerializer(endpoint).data)

    def destroy(self, request: Request, id: UUID) -> Response:
        """Delete an endpoint, and cancel what has not been sent to it."""
        self.publisher.unsubscribe(id)
        return Response(status=204)

    @extend_schema(
        request=shapes.RotationSerializer, responses=answers({200: shapes.EndpointWithSecretSerializer}, 409)
    )
    @action(detail=True, methods=["post"], url_path="rotate-secret")
    def rotate_secret(self, request: Request, id: UUID) -> Response:
        """Give it a new secret. The old one also signs until `overlap` has passed."""
        endpoint = self.publisher.rotate_secret(id, **self.read(shapes.RotationSerializer))
        return Response(shapes.EndpointWithSecretSerializer(endpoint).data)

    @extend_schema(request=None, responses=shapes.EndpointDetailSerializer)
    @action(detail=True, methods=["post"])
    def disable(self, request: Request, id: UUID) -> Response:
        """Send it nothing more. Its messages are kept as failed."""
        return Response(shapes.EndpointDetailSerializer(self.publisher.disable(id)).data)

    @extend_schema(request=shapes.EnablingSerializer, responses=shapes.EndpointDetailSerializer)
    @action(detail=True, methods=["post"])
    def enable(self, request: Request, id: UUID) -> Response:
        """Send to it again, and with `send_missed` also what it has missed."""
        endpoint = self.publisher.enable(id, **self.read(shapes.EnablingSerializer))
        return Response(shapes.EndpointDetailSerializer(endpoint).data)

    @extend_schema(request=None, responses=answers({201: shapes.MessageDetailSerializer}, 409))
    @action(detail=True, methods=["post"])
    def test(self, request: Request, id: UUID) -> Response:
        """Queue a message of the type `endpoint.test` for this endpoint alone."""
        return Response(shapes.MessageDetailSerializer(self.publisher.send_test(id)).data, 201)

    @extend_schema(
        "webhooks_endpoints_messages",
        parameters=[shapes.MessageFilterSerializer],
        responses=shapes.MessageSerializer(many=True),
    )
    @action(detail=True)
    def messages(self, request: Request, id: UUID) -> Response:
        """List an endpoint's messages, newest first."""
        endpoint, pages = self.publisher.endpoint(id), NewestFirst()
        states = [self.query["state"]] if "state" in self.query else State.values
        offset, newer, position = pages.decode_cursor(request) or (0, False, None)
        count, beyond = offset + pages.get_page_size(request) + 1, UUID(str(position)) if position else None
        near = listing.messages_near(endpoint.id, states, count, beyond, newer=newer)
        page = pages.paginate_queryset(near, request)
        return pages.get_paginated_response(shapes.MessageSerializer(page, many=True).data)

    @extend_schema(responses=shapes.MessageDetailSerializer)
    @action(detail=True, url_path=_ONE_MESSAGE)
    def message(self, request: Request, id: UUID, message_id: UUID) -> Response:
        """A message with its body, and each attempt to send it to this endpoint."""
        return Response(shapes.MessageDetailSerializer(self.publisher.message(id, message_id)).data)

    @extend_schema(request=None, responses=answers({200: shapes.MessageDetailSerializer}, 409))
    @action(detail=True, methods=["post"], url_path=f"{_ONE_MESSAGE}/resend")
    def resend(self, request: Request, id: UUID, message_id: UUID) -> Response:
        """Send a message to this endpoint again, under the same id."""
        return Response(shapes.MessageDetailSerializer(self.publisher.resend(id, message_id)).data)


class Messages(_PublisherView, viewsets.GenericViewSet[Message]):
    @property
    def largest_body(self) -> int:
        return 2 * config().webhooks.endpoints.max_size + 64 * 1024  # A client's JSON may have spaces.

    @extend_schema(
        request=shapes.NewMessageSerializer,
        parameters=[shapes.PinSerializer, _KEY],
        responses=answers({200: shapes.PublishedSerializer, 201: shapes.PublishedSerializer}, 422),
    )
    def create(self, request: Request) -> Response:
        """Publish a message to the owner's endpoints that want its type. A repeat of a key gets 200."""
        given = self.read(shapes.NewMessageSerializer)
        if (header := request.headers.get("Idempotency-Key")) is not None:
            if (key := idempotency_keys.parse(header)) is None:
                raise BadKey
            if given.setdefault("key", key) != key:
                raise Refusal("`key` differs from the Idempotency-Key header. Send one of them.")
        message = self.publisher.publish(**given)
        return Response(shapes.PublishedSerializer(message).data, 201 if message.is_new else 200)


@extend_schema_view(list=extend_schema(description="List received webhooks, newest first."))
class Received(_Uncached, OperatorView, mixins.ListModelMixin, viewsets.GenericViewSet[Webhook]):
    queryset = Webhook.objects.defer(*listing.WebhookSelection.bulky)
    serializer_class = shapes.ReceivedWebhookSerializer
    lookup_field = "id"
    lookup_value_converter = "uuid"
    filter_backends = [Filters]
    filterset_class = listing.WebhookFilter
    pagination_class = NewestFirst

    @extend_schema(responses=shapes.ReceivedWebhookDetailSerializer)
    def retrieve(self, request: Request, id: UUID) -> Response:
        """A received webhook, with its headers and its body."""
        return Response(shapes.ReceivedWebhookDetailSerializer(actions.received(id)).data)

    @extend_schema(responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    @action(detail=True)
    def body(self, request: Request, id: UUID) -> HttpResponse:
        """Its exact bytes. They do not have the sender's content type, so that no browser runs them."""
        headers = {"Content-Type": "application/octet-stream", "X-Content-Type-Options": "nosniff"}
        return HttpResponse(actions.received(id).body, headers=headers)

    @extend_schema(request=None, responses=answers({200: shapes.ReceivedWebhookSerializer}, 409))
    @action(detail=True, methods=["post"])
    def replay(self, request: Request, id: UUID) -> Response:
        """Handle it again, as its source is configured now."""
        return Response(shapes.ReceivedWebhookSerializer(actions.replay(id, self.actor)).data)

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, BacklogFull):
            return problems.problem(exc.status, exc.code, str(exc), retry_after=exc.retry_after)
        return super().handle_exception(exc)
