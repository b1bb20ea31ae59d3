"""What jobs wait for: other jobs, a limit, their turn, or a queue being resumed."""

from django.db import models
from django.db.models.functions import Now

from jobs.models.job import Job


class Dependency(models.Model):
    """`job` still waits for `parent`. The row goes when it no longer does."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="dependencies")
    parent = models.ForeignKey(Job, models.CASCADE, related_name="dependents")
    needs_success = models.BooleanField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.job_id} after {self.parent_id}"


class Limiter(models.Model):
    """One limit key. Locking this row is what makes counting its jobs exact."""

    key = models.CharField(max_length=255, primary_key=True)
    starts = models.JSONField(default=list)  # [[until when it counts, how many], ...], for the rate.
    look_at = models.DateTimeField(null=True, db_index=True)  # When to check for blocked jobs that may start.
    idle_at = models.DateTimeField(db_default=Now())  # After this time the row can be pruned.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key


class Line(models.Model):
    """One order key or debounce key. Locking this row makes the order of places the order of commits."""

    name = models.CharField(max_length=500, primary_key=True)
    length = models.BigIntegerField()  # How many places have been given out.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class PausedQueue(models.Model):
    name = models.CharField(max_length=64, primary_key=True)
    paused_at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
