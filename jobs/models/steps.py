"""What a job's steps have done, and the events that they wait for."""

import json
from typing import Any

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from jobs.models.job import Job

AWAITS_AN_EVENT = Q(kind="wait", finished_at=None)  # The condition of an index.


class Step(models.Model):
    """A step that has begun. It is pruned with its job."""

    class Kind(models.TextChoices):
        RUN = "run"
        SLEEP = "sleep"
        WAIT = "wait"

    job = models.ForeignKey(Job, models.CASCADE, related_name="steps", db_index=False)
    position = models.PositiveIntegerField()  # From 0, in the order in which they began.
    kind = models.CharField(max_length=10, choices=Kind)
    name = models.CharField(max_length=255)  # Of a wait, the event's.
    started_at = models.DateTimeField(db_default=Now())  # Of a run, its latest attempt's.
    wake_at = models.DateTimeField(null=True)  # When a sleep ends, or a wait times out.
    finished_at = models.DateTimeField(null=True)
    timed_out = models.BooleanField(default=False, db_default=False)
    # Versioned JSON: a run's result as a job's argument is stored, or a wait's value as a job's result is.
    stored_result = models.TextField(blank=True, default="", db_default="")
    stored_error = models.TextField(blank=True, default="", db_default="")  # What an unfinished run raised.
    stored_undo = models.TextField(
        blank=True, default="", db_default=""
    )  # The fields of the job that undoes it.
    undo_job_id = models.UUIDField(null=True)  # Once that is enqueued. It may be pruned before this row is.

    class Meta:
        ordering = ["position"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["job", "position"], name="seawall_step_once")]
        indexes = [
            models.Index(fields=["name"], condition=AWAITS_AN_EVENT, name="seawall_step_waiting"),
            models.Index(
                fields=["undo_job_id"], condition=Q(undo_job_id__isnull=False), name="seawall_step_undo"
            ),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def result(self) -> Any:
        """As JSON holds it."""
        stored = json.loads(self.stored_result or "{}")
        return stored["arguments"]["result"] if "arguments" in stored else stored.get("value")

    @property
    def error(self) -> str:
        return str(json.loads(self.stored_error)["summary"]) if self.stored_error else ""

    @property
    def undo_name(self) -> str:
        return str(json.loads(self.stored_undo)["fields"]["name"]) if self.stored_undo else ""


class Event(models.Model):
    name = models.CharField(max_length=255, primary_key=True)
    stored_value = models.TextField()
    emitted_at = models.DateTimeField(db_default=Now(), db_index=True)
    is_announced = models.BooleanField(default=False)  # The jobs that waited for it have been resumed.

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["name"], condition=Q(is_announced=False), name="seawall_event_new")]

    def __str__(self) -> str:
        return self.name
