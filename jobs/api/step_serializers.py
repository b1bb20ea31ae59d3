"""Steps and events as JSON. The commands print the same."""

from typing import Any

from rest_framework import serializers

from jobs.definition.options import MAX_KEY_LENGTH
from jobs.operating import emitting, step_reports
from seawall.interfaces.api.fields import Input, Text, Time


class UndoSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    id = serializers.UUIDField(allow_null=True, help_text="Once it is enqueued.")
    state = serializers.CharField(allow_null=True, help_text="Null before that, and once it is pruned.")


class StepSerializer(serializers.Serializer[Any]):
    position = serializers.IntegerField(help_text="From 0.")
    kind = serializers.CharField(help_text="run, sleep or wait.")
    name = serializers.CharField(help_text="Of a wait, the event's.")
    state = serializers.CharField(help_text=f"One of {', '.join(step_reports.STATES)}.")
    started_at = Time()
    finished_at = Time(allow_null=True)
    duration = serializers.FloatField(allow_null=True, help_text="In seconds.")
    wake_at = Time(allow_null=True, help_text="When a sleep ends, or a wait times out.")
    result = serializers.JSONField(allow_null=True)
    result_omitted = serializers.BooleanField(help_text="It is large, so only the list of steps has it.")
    error = serializers.CharField()
    undo = UndoSerializer(allow_null=True)


class SuspensionSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField(help_text="sleep or wait.")
    name = serializers.CharField(help_text="Of a wait, the event's.")
    wake_at = Time()


class UndoneStepSerializer(serializers.Serializer[Any]):
    job = serializers.UUIDField(source="job_id")
    position = serializers.IntegerField()
    name = serializers.CharField()


class EmitSerializer(Input):
    name = Text(max_length=MAX_KEY_LENGTH)
    value = serializers.JSONField(required=False, allow_null=True)


class EmittedSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    value = serializers.JSONField(allow_null=True, help_text="The first that was emitted.")
    emitted_at = Time()
    is_new = serializers.BooleanField(help_text="False if it was emitted before, so that nothing changed.")
    waiting_jobs = serializers.IntegerField(
        help_text=f"How many jobs this reaches now. Counting stops at {emitting.MAX_COUNTED:,}."
    )
