"""Jobs and queues as JSON. The commands print the same."""

import json
from collections.abc import Callable
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from jobs import overview
from jobs.definition.options import MAX_COUNT, MAX_KEY_LENGTH
from jobs.models import Attempt, HookCall, Job, Priority, State
from jobs.operating import holds, operations
from jobs.operating.selection import PRIORITIES, JobFilter
from seawall.config.values import seconds
from seawall.interfaces import parsing
from seawall.interfaces.api.fields import Input, Text, Time, Word
from seawall.interfaces.api.history import FilterSerializer, SelectionSerializer

MAX_PARENTS_LISTED = 100


class _Parsed(serializers.Field):  # type: ignore[type-arg]
    """Parses its value with `parse`, and reports a ValueError as a validation error."""

    parse: Callable[[Any], Any]

    def to_internal_value(self, data: Any) -> Any:
        try:
            return self.parse(data)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


@extend_schema_field({"oneOf": [{"type": "number", "minimum": 0}, {"type": "string", "example": "5m"}]})
class _Duration(_Parsed):
    parse = staticmethod(seconds)


@extend_schema_field(OpenApiTypes.DATETIME)
class _Moment(_Parsed):
    parse = staticmethod(lambda value: parsing.moment(value if isinstance(value, str) else ""))


@extend_schema_field({"oneOf": [{"type": "number", "minimum": 0}, {"type": "string", "example": "1h"}]})
class _Expiry(_Parsed):
    parse = staticmethod(operations.expiry)


class _Priority(Word):
    def __init__(self, **options: Any) -> None:
        super().__init__(list(PRIORITIES), **options)

    def to_representation(self, value: Any) -> str:
        return Priority(value).name.lower()


class JobAttemptSerializer(serializers.ModelSerializer[Attempt]):
    started_at = Time()
    finished_at = Time()

    class Meta:
        model = Attempt
        fields = ["number", "outcome", "worker", "started_at", "finished_at", "error", "traceback"]


class HookCallSerializer(serializers.ModelSerializer[HookCall]):
    succeeded_at = Time(allow_null=True)
    retry_at = Time(allow_null=True, help_text="When it is called again, if it has yet to succeed.")

    class Meta:
        model = HookCall
        fields = ["name", "succeeded_at", "retry_at", "failures", "error", "traceback"]


class JobSerializer(serializers.ModelSerializer[Job]):
    priority = _Priority()
    idempotency_key = serializers.CharField(source="key")
    order_key = serializers.CharField()
    debounce_key = serializers.CharField()
    fair_key = serializers.SerializerMethodField()
    expires_at = Time(allow_null=True, help_text="Only until it starts or is cancelled.")
    attempt_count = serializers.IntegerField(source="attempt")
    created_at = Time()
    run_at = Time()
    started_at = Time(allow_null=True)
    finished_at = Time(allow_null=True)

    class Meta:
        model = Job
        fields = [
            *("id", "name", "state", "queue", "priority", "idempotency_key", "attempt_count", "retries"),
            *("error", "progress", "progress_note", "cancel_requested", "worker"),
            *("created_at", "run_at", "started_at", "finished_at"),
            *("order_key", "debounce_key", "fair_key", "limit_key", "expires_at"),
        ]

    def get_fair_key(self, job: Job) -> str:
        return job.fair_key or job.name


class JobDetailSerializer(JobSerializer):
    arguments = serializers.SerializerMethodField()
    result = serializers.JSONField(allow_null=True)
    request_id = serializers.CharField()
    waits_for = serializers.SerializerMethodField(
        help_text=f"Up to {MAX_PARENTS_LISTED} of the jobs that must end first."
    )
    waits_for_count = serializers.IntegerField(
        source="dependencies.count", help_text="How many jobs must end first, listed or not."
    )
    held_back_by = serializers.SerializerMethodField(
        help_text="The job that holds its order key or debounce key, if it is behind one."
    )
    attempts = JobAttemptSerializer(many=True)
    failure_hooks = HookCallSerializer(source="hook_calls", many=True)
    cancelled_by = serializers.SerializerMethodField(help_text="Who or what, if the job is cancelled.")

    class Meta(JobSerializer.Meta):
        fields = [
            *JobSerializer.Meta.fields,
            *("arguments", "result", "request_id", "waits_for", "waits_for_count", "attempts"),
            *("failure_hooks", "cancelled_by", "held_back_by"),
        ]

    def get_arguments(self, job: Job) -> dict[str, Any]:
        return dict(json.loads(job.arguments).get("arguments", {}))

    def get_cancelled_by(self, job: Job) -> str:
        return job.cancelled_by if job.state == State.CANCELLED else ""

    def get_held_back_by(self, job: Job) -> str | None:
        return str(holder.id) if (holder := holds.holder_of(job)) else None

    def get_waits_for(self, job: Job) -> list[str]:
        return [
            str(parent) for parent in job.dependencies.values_list("parent", flat=True)[:MAX_PARENTS_LISTED]
        ]


class CancelledJobSerializer(JobDetailSerializer):
    follow_ups = serializers.SerializerMethodField(
        help_text="How many jobs needed it, and are cancelled with it. Counting stops at 1,000."
    )

    class Meta(JobDetailSerializer.Meta):
        fields = [*JobDetailSerializer.Meta.fields, "follow_ups"]

    def get_follow_ups(self, _: Job) -> int:
        return len(self.context["applied"].follow_ups)


class EnqueueSerializer(Input):
    name = Text(max_length=200)
    arguments = serializers.DictField(default=dict, help_text="By the names of the job's parameters.")
    idempotency_key = Text(source="key", required=False, max_length=MAX_KEY_LENGTH, trim_whitespace=False)
    delay = _Duration(required=False)
    run_at = _Moment(required=False)
    queue = Text(required=False, max_length=64)
    priority = _Priority(required=False)
    retries = serializers.IntegerField(required=False, min_value=0, max_value=MAX_COUNT)
    order_key = Text(required=False, max_length=MAX_KEY_LENGTH, trim_whitespace=False)
    fair_key = Text(required=False, max_length=MAX_KEY_LENGTH, trim_whitespace=False)
    expires = _Expiry(required=False, help_text="A duration after it is due, or a time.")


class JobFilterSerializer(FilterSerializer):
    filter_set = JobFilter


class JobSelectionSerializer(SelectionSerializer):
    filter = JobFilterSerializer(required=False)


class RetrySerializer(Input):
    despite_hooks = serializers.BooleanField(default=False, help_text="Also if a failure hook has run.")


class RetryManySerializer(RetrySerializer, JobSelectionSerializer):
    pass


class PruneSerializer(Input):
    keep = _Duration(required=False, help_text="Keep jobs that finished within this; by default, as set.")


class PrunedSerializer(serializers.Serializer[Any]):
    deleted = serializers.IntegerField()
    more = serializers.BooleanField(help_text="It ran out of time: send the request again.")


class QueueDepthSerializer(serializers.Serializer[Any]):
    def get_fields(self) -> dict[str, Any]:
        return {state.value: serializers.IntegerField() for state in overview.COUNTED}


class QueueSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    paused = serializers.BooleanField()
    paused_at = Time(allow_null=True)
    depth = QueueDepthSerializer()
    capped = serializers.ListField(child=serializers.CharField(), help_text="States that may hold more.")
    oldest_due_age = serializers.FloatField(allow_null=True, help_text="In seconds.")


class _KeyBacklogSerializer(serializers.Serializer[Any]):
    key = serializers.CharField()
    count = serializers.IntegerField()
    capped = serializers.BooleanField(help_text="Counting stopped, so there are more.")


class FairKeyBacklogSerializer(_KeyBacklogSerializer):
    queue = serializers.CharField()


class OrderKeyBacklogSerializer(_KeyBacklogSerializer):
    holder = JobSerializer(allow_null=True, help_text="The job that holds the key.")


class KeyBacklogsSerializer(serializers.Serializer[Any]):
    fair_keys = FairKeyBacklogSerializer(many=True, help_text="By their queued jobs.")
    order_keys = OrderKeyBacklogSerializer(many=True, help_text="By their unfinished jobs.")
    incomplete = serializers.BooleanField(help_text="There were too many jobs to look at every key.")


class QueueFilterSerializer(Input):
    paused = serializers.BooleanField(required=False)
