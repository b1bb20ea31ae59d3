"""Serializers for deliveries and backlogs, shared by the REST API and `seawall deliveries --json`."""

from typing import Any

from rest_framework import serializers

from relay.deliveries import ordering
from relay.deliveries.operations import SETTLE
from relay.deliveries.selection import DeliveryFilter
from relay.deliveries.states import State
from relay.models import Attempt, Delivery
from seawall.interfaces.api.fields import Id, Input, Time, Word
from seawall.interfaces.api.history import FilterSerializer, SelectionSerializer
from seawall.interfaces.history.actions import MAX_AT_ONCE


class DeliveryAttemptSerializer(serializers.ModelSerializer[Attempt]):
    started_at = Time()

    class Meta:
        model = Attempt
        fields = read_only_fields = [
            "number",
            "outcome",
            "status",
            "error",
            "answer",
            "started_at",
            "duration",
        ]


class DeliverySerializer(serializers.ModelSerializer[Delivery]):
    caller = serializers.CharField(source="caller_name")
    created_at = Time()
    due_at = Time(help_text="Later than `created_at` if it was delayed or replayed.")
    finished_at = Time(allow_null=True)

    class Meta:
        model = Delivery
        fields = read_only_fields = [
            *("id", "state", "in_doubt", "detail", "upstream", "method", "target", "caller"),
            "idempotency_key",
            *("attempt_count", "response_status", "bodies_expired", "created_at", "due_at", "finished_at"),
        ]


class DeliveryDetailSerializer(DeliverySerializer):
    attempts = DeliveryAttemptSerializer(many=True)
    order_keys = serializers.SerializerMethodField()
    waits_for = serializers.SerializerMethodField(help_text="The deliveries that hold its order keys.")

    class Meta(DeliverySerializer.Meta):
        fields = [*DeliverySerializer.Meta.fields, "attempts", "order_keys", "waits_for"]

    def get_order_keys(self, delivery: Delivery) -> list[str]:
        return [turn.key for turn in delivery.turns.order_by("id")]

    def get_waits_for(self, delivery: Delivery) -> list[str]:
        holders = ordering.holders(delivery) if delivery.state == State.PENDING else []
        return sorted({str(turn.delivery_id) for turn in holders})


class DeliveryFilterSerializer(FilterSerializer):
    filter_set = DeliveryFilter


class DeliverySelectionSerializer(SelectionSerializer):
    filter = DeliveryFilterSerializer(required=False)


class ReplaySerializer(Input):
    out_of_order = serializers.BooleanField(
        default=False, help_text="Also if a later write with the same order key has overtaken it."
    )


class ReplayManySerializer(ReplaySerializer, DeliverySelectionSerializer):
    pass


class VerdictSerializer(Input):
    state = Word(list(SETTLE), help_text="`delivered` if the upstream processed it, and `failed` if not.")


class VerdictOnManySerializer(VerdictSerializer):
    ids = serializers.ListField(child=Id(), min_length=1, max_length=MAX_AT_ONCE)
    after = Id(required=False, help_text="The `next` of the previous answer.")


class BacklogDepthSerializer(serializers.Serializer[Any]):
    pending = serializers.IntegerField()
    failed = serializers.IntegerField()
    unknown = serializers.IntegerField()


class BacklogSerializer(serializers.Serializer[Any]):
    upstream = serializers.CharField()
    paused = serializers.BooleanField()
    paused_at = Time(allow_null=True)
    depth = BacklogDepthSerializer(source="*")
    capped = serializers.ListField(child=serializers.CharField(), help_text="States that hold more.")
    oldest_pending_age = serializers.FloatField(allow_null=True, help_text="Seconds since it was due.")


class BacklogFilterSerializer(Input):
    paused = serializers.BooleanField(required=False)
