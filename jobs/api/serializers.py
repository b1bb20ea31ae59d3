"""Jobs and queues as JSON. The commands print the same."""

import json
from collections.abc import Callable
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from jobs import overview
from jobs.api.step_serializers import StepSerializer, SuspensionSerializer, UndoneStepSerializer
from jobs.definition.options import MAX_COUNT, MAX_KEY_LENGTH
from jobs.models import Attempt, HookCall, Job, Priority, State
from jobs.operating import holds, operations, step_reports
from jobs.operating.selection import PRIORITIES, JobFilter
from jobs.steps import undoing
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


class _Jobs(serializers.ListSerializer[Any]):
    def to_representation(self, data: Any) -> Any:
        self.suspensions = step_reports.suspensions(data)  # For all of them at once.
        return super().to_representation(data)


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
    suspended_in = serializers.SerializerMethodField(help_text="The step in which it sleeps or waits now.")
    needs_operator = serializers.BooleanField(help_text="Its steps have stopped it, and nothing is undone.")

    class Meta:
        model = Job
        list_serializer_class = _Jobs
        fields = [
            *("id", "name", "state", "queue", "priority", "idempotency_key", "attempt_count", "retries"),
            *("error", "progress", "progress_note", "cancel_requested", "worker"),
            *("created_at", "run_at", "started_at", "finished_at"),
            *(
                "order_key",
                "debounce_key",
                "fair_key",
                "limit_key",
                "expires_at",
                "suspended_in",
                "needs_operator",
            ),
        ]

    @extend_schema_field(SuspensionSerializer(allow_null=True))
    def get_suspended_in(self, job: Job) -> Any:
        known = self.parent.suspensions if isinstance(self.parent, _Jobs) else step_reports.suspensions([job])
        return SuspensionSerializer(known[job.id]).data if job.id in known else None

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
    steps = serializers.SerializerMethodField(help_text=f"The latest {step_reports.MAX_SHOWN}.")
    step_count = serializers.SerializerMethodField()
    steps_to_undo = serializers.SerializerMethodField(help_text="How many steps cancelling it would undo.")
    undone = serializers.SerializerMethodField(
        help_text="Its undo jobs are enqueued, so it cannot be retried."
    )
    undoes = serializers.SerializerMethodField(help_text="Of an undo job, the step that it undoes.")

    class Meta(JobSerializer.Meta):
        fields = [
            *JobSerializer.Meta.fields,
            *("arguments", "result", "request_id", "waits_for", "waits_for_count", "attempts"),
            *("failure_hooks", "cancelled_by", "held_back_by"),
            *("steps", "step_count", "steps_to_undo", "undone", "undoes"),
        ]

    @extend_schema_field(StepSerializer(many=True))
    def get_steps(self, job: Job) -> Any:
        if self.context.get("all_steps"):
            return StepSerializer(step_reports.between(job, 0, step_reports.count(job)), many=True).data
        return StepSerializer(step_reports.latest(job), many=True).data

    def get_step_count(self, job: Job) -> int:
        return step_reports.count(job)

    def get_steps_to_undo(self, job: Job) -> int:
        return step_reports.to_undo([job]).count()

    def get_undone(self, job: Job) -> bool:
        return undoing.has_begun(job)

    @extend_schema_field(UndoneStepSerializer(allow_null=True))
    def get_undoes(self, job: Job) -> Any:
        return UndoneStepSerializer(step).data if (step := step_reports.undone_by(job)) else None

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
