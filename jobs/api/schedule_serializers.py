"""The shapes of the schedules API. What the values mean is checked by the operations."""

from datetime import datetime
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from jobs.models import Schedule
from jobs.models.schedule import ScheduleState
from jobs.schedules import exclusions
from jobs.schedules.cron.dialects import MAX_LENGTH
from jobs.schedules.operations import MAX_PREVIEWED, PREVIEWED
from jobs.schedules.timing import ALLOW, MAX_CAUGHT_UP, ONCE, SKIP
from seawall.config.values import MAX_DURATION
from seawall.interfaces.api.fields import Input, Text, Time

MAX_AT_ONCE = 1000


class Unconverted(serializers.Field[Any, Any, Any, Any]):
    def to_internal_value(self, data: Any) -> Any:
        return data

    def to_representation(self, value: Any) -> Any:
        return value


@extend_schema_field({"type": "object", "additionalProperties": {}})
class ArgumentsField(Unconverted):
    pass


@extend_schema_field(
    {
        "oneOf": [
            {"type": "number", "minimum": 1, "maximum": MAX_DURATION},
            {"type": "string", "example": "1h30m"},
        ]
    }
)
class EveryField(Unconverted):
    pass


@extend_schema_field(
    {
        "oneOf": [
            {"type": "string", "enum": [SKIP, ONCE]},
            {"type": "integer", "minimum": 1, "maximum": MAX_CAUGHT_UP},
        ]
    }
)
class MisfireField(Unconverted):
    pass


@extend_schema_field({"type": "string", "enum": [SKIP, ALLOW]})
class OverlapField(Unconverted):
    pass


class Tick(serializers.DateTimeField):
    """Keeps the offset of the schedule's own zone."""

    def to_representation(self, value: datetime) -> str:
        return value.isoformat()


class ScheduleSerializer(serializers.Serializer[Schedule]):
    name = serializers.CharField()
    job = serializers.CharField(source="job_name")
    arguments = ArgumentsField()
    state = serializers.ChoiceField(ScheduleState.choices)
    declared = serializers.BooleanField(help_text="In code, so it cannot be changed or deleted here.")
    cron = serializers.SerializerMethodField()
    every = serializers.FloatField(allow_null=True, help_text="Seconds.")
    timezone = serializers.CharField()
    misfire = MisfireField(source="timing.misfire")
    overlap = OverlapField()
    exclude = serializers.ListField(child=serializers.CharField())
    next_run_at = Time(source="runs_next_at", allow_null=True)
    last_run_at = Time(allow_null=True)
    last_job_id = serializers.UUIDField(allow_null=True)
    error = serializers.CharField(allow_blank=True)

    def get_cron(self, schedule: Schedule) -> str | None:
        return schedule.cron or None


class ScheduleTimingSerializer(Input):
    cron = Text(required=False, allow_null=True, allow_blank=True, max_length=MAX_LENGTH)
    every = EveryField(
        required=False, allow_null=True, help_text="Seconds, or a duration. In place of `cron`."
    )
    timezone = Text(required=False, allow_null=True, allow_blank=True, max_length=64)
    misfire = MisfireField(required=False, help_text="A number is how many missed ticks are caught up.")
    overlap = OverlapField(required=False)
    exclude = serializers.ListField(
        child=Text(max_length=60),
        required=False,
        max_length=exclusions.MAX_COUNT,
        help_text="Dates such as 2030-12-25, and ranges such as 2030-12-24..2031-01-01.",
    )


class ScheduleChangeSerializer(ScheduleTimingSerializer):
    job = Text(max_length=200)
    arguments = ArgumentsField(required=False, help_text="By name. They replace all the earlier ones.")


class NewScheduleSerializer(ScheduleChangeSerializer):
    name = Text(max_length=200)
    paused = serializers.BooleanField(required=False)


class PreviewCountSerializer(serializers.Serializer[Any]):
    count = serializers.IntegerField(min_value=1, max_value=MAX_PREVIEWED, default=PREVIEWED)


class SchedulePreviewSerializer(ScheduleTimingSerializer, PreviewCountSerializer):
    pass


class NextRunsSerializer(serializers.Serializer[Any]):
    next_runs = serializers.ListField(child=Tick())


class ScheduleRunSerializer(serializers.Serializer[Any]):
    job_id = serializers.UUIDField(source="id")


class ScheduleNamesSerializer(Input):
    names = serializers.ListField(child=Text(max_length=200), min_length=1, max_length=MAX_AT_ONCE)


class ScheduleTallySerializer(serializers.Serializer[Any]):
    done = serializers.ListField(child=serializers.CharField())
    refused = serializers.DictField(child=serializers.CharField(), help_text="The reason, by name.")
