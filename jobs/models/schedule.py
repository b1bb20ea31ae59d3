import json
from datetime import datetime
from typing import Any, Self

from django.db import models
from django.db.models import Q

from jobs.schedules.cron.dialects import MAX_LENGTH
from jobs.schedules.timing import ALLOW, INSTANT, ONCE, Timing
from seawall.config.values import duration_text


class ScheduleState(models.TextChoices):
    ACTIVE = "active"
    PAUSED = "paused"
    BROKEN = "broken"  # It is due and cannot fire. Beat keeps trying.
    FINISHED = "finished"  # No tick is left.


class Schedules(models.QuerySet["Schedule"]):
    def in_state(self, state: str) -> Self:
        if state == ScheduleState.PAUSED:
            return self.filter(paused=True)
        if state == ScheduleState.BROKEN:
            return self.filter(~Q(error=""), paused=False)
        return self.filter(paused=False, error="", next_run_at__isnull=state == ScheduleState.FINISHED)

    def of_job(self, name: str) -> Self:
        return self.filter(job_name=name.strip()) if name.strip().isprintable() else self.none()

    def containing(self, text: str) -> Self:
        text = text.strip()
        found = Q(name__icontains=text) | Q(job_name__icontains=text)
        return self.filter(found) if text.isprintable() and len(text) <= 200 else self.none()


class Schedule(models.Model):
    """Enqueues a job at the times of `cron`, or `every` so many seconds."""

    name = models.CharField(max_length=200, unique=True)
    job_name = models.CharField("job", max_length=200)
    stored_arguments = models.TextField(default='{"v":1,"arguments":{}}')  # As a job stores them.
    declared = models.BooleanField("declared in code", default=False)
    paused = models.BooleanField(default=False)

    cron = models.CharField(max_length=MAX_LENGTH, blank=True)
    every = models.FloatField(null=True)
    timezone = models.CharField("time zone", max_length=64)
    misfire = models.CharField(max_length=20, default=ONCE)
    overlap = models.CharField(max_length=20, default=ALLOW)
    exclude = models.JSONField(default=list)

    next_run_at = models.DateTimeField("next run", null=True, db_index=True)  # Stands still while paused.
    owed = models.PositiveIntegerField(default=0)  # Missed ticks that have yet to be caught up.
    last_run_at = models.DateTimeField("last run", null=True)
    last_job_id = models.UUIDField(null=True)  # No foreign key, so that pruning need not look here.
    error = models.TextField(blank=True)

    objects = Schedules.as_manager()

    class Meta:
        ordering = ["name"]
        default_permissions = ["view"]
        indexes = [models.Index(fields=["owed"], condition=Q(owed__gt=0), name="seawall_schedule_owed")]

    def __str__(self) -> str:
        return self.name

    @property
    def timing(self) -> Timing:
        misfire = int(self.misfire) if self.misfire.isdecimal() else self.misfire
        return Timing(self.cron, self.every, self.timezone, misfire, self.overlap, tuple(self.exclude))

    def set_timing(self, timing: Timing, now: datetime) -> None:
        """Apply `timing`. The next run changes only if the times at which the schedule is due change."""
        before = (self.cron, self.every, self.timezone)
        excluded_before = tuple(self.exclude)
        self.cron, self.every, self.timezone = timing.cron, timing.every, timing.zone.key
        self.misfire, self.overlap, self.exclude = str(timing.misfire), timing.overlap, list(timing.exclude)
        self.owed = min(self.owed, timing.max_runs - 1)
        if before != (self.cron, self.every, self.timezone):
            self.next_run_at, self.owed = timing.next_after(now), 0
        elif excluded_before != timing.exclude:
            due = self.next_run_at  # If it is overdue, it stays so.
            self.next_run_at = timing.next_after(min(now, due - INSTANT) if due else now, due)

    @property
    def arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = json.loads(self.stored_arguments).get("arguments", {})
        return arguments

    @property
    def state(self) -> ScheduleState:
        if self.paused:
            return ScheduleState.PAUSED
        if self.error:
            return ScheduleState.BROKEN
        return ScheduleState.ACTIVE if self.next_run_at else ScheduleState.FINISHED

    @property
    def runs_next_at(self) -> datetime | None:
        return None if self.paused else self.next_run_at

    @property
    def when(self) -> str:
        if self.every is None:
            return f"{self.cron} ({self.timezone})"
        return f"every {duration_text(self.every)}"
