"""Serializers for webhooks, shared by the REST API and `seawall webhooks --json`."""

import json
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from relay.api.serializers import DeliveryAttemptSerializer
from relay.config.webhooks import MAX_TYPES
from relay.deliveries.states import State
from relay.models import Delivery, Endpoint, Message, Webhook
from relay.webhooks import sealing
from relay.webhooks.sending.endpoints import MAX_URL_LENGTH
from seawall.config.values import seconds
from seawall.interfaces.api.fields import Input, Text, Time, Word

MAX_BODY_SHOWN = 1024**2

_OWNER = "Required unless the query has it."


class EndpointSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField()
    owner = serializers.CharField()
    host = serializers.CharField(help_text="Lists leave out the rest of the URL, which may be a secret.")
    types = serializers.ListField(child=serializers.CharField())
    description = serializers.CharField(allow_blank=True)
    enabled = serializers.BooleanField(source="is_enabled")
    disabled_at = Time(allow_null=True)
    disabled_because = serializers.CharField(allow_blank=True)
    failing_since = Time(allow_null=True)
    created_at = Time()


class EndpointDetailSerializer(EndpointSerializer):
    url = serializers.SerializerMethodField(help_text="Null if a former `SECRET_KEY` encrypted it.")

    def get_url(self, endpoint: Endpoint) -> str | None:
        try:
            return endpoint.url
        except sealing.Unreadable:
            return None


class EndpointWithSecretSerializer(EndpointDetailSerializer):
    secret = serializers.CharField(help_text="It is shown only this once.")


class EndpointChangeSerializer(Input):
    url = Text(max_length=MAX_URL_LENGTH)
    types = serializers.ListField(
        child=Text(max_length=255),
        required=False,
        min_length=1,
        max_length=MAX_TYPES,
        help_text="Patterns with `*`. A new endpoint wants every type by default.",
    )
    description = Text(required=False, allow_blank=True, max_length=255)


class NewEndpointSerializer(EndpointChangeSerializer):
    owner = Text(required=False, max_length=255, help_text=_OWNER)


@extend_schema_field({"oneOf": [{"type": "number", "minimum": 0}, {"type": "string", "example": "1d"}]})
class _Duration(serializers.Field[Any, Any, Any, Any]):
    def to_internal_value(self, data: Any) -> float:
        try:
            return seconds(data)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


class RotationSerializer(Input):
    overlap = _Duration(required=False, help_text="How long the old secret also signs. By default a day.")


class EnablingSerializer(Input):
    send_missed = serializers.BooleanField(default=False, help_text="Send its failed messages again.")


class NewMessageSerializer(Input):
    def get_fields(self) -> dict[str, Any]:  # As an attribute, `data` would hide the serializer's own.
        return {
            "owner": Text(required=False, max_length=255, help_text=_OWNER),
            "type": Text(max_length=200),
            "data": serializers.JSONField(allow_null=True),
            "key": Text(required=False, max_length=255, help_text="Or send an `Idempotency-Key` header."),
        }


class PublishedSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField(help_text="Its `webhook-id`.")
    owner = serializers.CharField()
    type = serializers.CharField()
    key = serializers.CharField(allow_blank=True)
    endpoint_count = serializers.IntegerField(help_text="How many endpoints wanted it.")
    created_at = Time()


class MessageSerializer(serializers.Serializer[Any]):
    """A message, and how far it has got with one endpoint."""

    id = serializers.UUIDField(source="message_id", help_text="Its `webhook-id`.")
    type = serializers.CharField(source="target")
    state = serializers.CharField(help_text="`pending`, `running`, `delivered`, `failed` or `cancelled`.")
    detail = serializers.CharField(allow_blank=True)
    attempt_count = serializers.IntegerField()
    response_status = serializers.IntegerField(allow_null=True)
    created_at = Time()
    finished_at = Time(allow_null=True)


class MessageDetailSerializer(MessageSerializer):
    attempts = DeliveryAttemptSerializer(many=True)
    body = serializers.SerializerMethodField(help_text="The JSON that is sent.")

    @extend_schema_field(OpenApiTypes.ANY)
    def get_body(self, delivery: Delivery) -> Any:
        body = Message.objects.filter(id=str(delivery.message_id)).values_list("body", flat=True).first()
        return body and json.loads(bytes(body))


class PinSerializer(Input):
    owner = Text(required=False, max_length=255, help_text="Reach only this owner's endpoints.")


class MessageFilterSerializer(PinSerializer):
    state = Word([each for each in State.values if each != State.UNKNOWN], required=False)


class ReceivedWebhookSerializer(serializers.Serializer[Any]):
    def get_fields(self) -> dict[str, Any]:  # As an attribute, `source` would hide the serializer's own.
        return {
            "id": serializers.UUIDField(),
            "source": serializers.CharField(),
            "type": serializers.CharField(allow_blank=True),
            "provider_id": serializers.CharField(allow_blank=True),
            "state": serializers.CharField(help_text="Of its handling: `pending`, `succeeded` or `failed`."),
            "order_key": serializers.CharField(allow_blank=True),
            "job_id": serializers.UUIDField(allow_null=True),
            "delivery_id": serializers.UUIDField(allow_null=True),
            "received_at": Time(),
        } | super().get_fields()


class ReceivedWebhookDetailSerializer(ReceivedWebhookSerializer):
    headers = serializers.DictField(child=serializers.CharField(allow_blank=True), source="stored_headers")
    size = serializers.SerializerMethodField(help_text="Of the whole body, in bytes.")
    body = serializers.SerializerMethodField(help_text="Its first megabyte as text. `body/` has every byte.")

    def get_size(self, webhook: Webhook) -> int:
        return len(webhook.stored_body)

    def get_body(self, webhook: Webhook) -> str:
        return webhook.body[:MAX_BODY_SHOWN].decode(errors="replace")
