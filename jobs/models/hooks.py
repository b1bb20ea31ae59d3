from django.db import models
from django.db.models import Q

from jobs.models.job import Job


class HookCall(models.Model):
    """What became of one of a job's failure hooks."""

    ALL = ""  # The name while the hooks are unknown, because a process that lacks the job has ended it.

    job = models.ForeignKey(Job, models.CASCADE, related_name="hook_calls", db_index=False)
    name = models.CharField(max_length=255, blank=True)
    succeeded_at = models.DateTimeField(null=True)  # The latest time, if the job has ended more than once.
    retry_at = models.DateTimeField(null=True)  # Set for as long as the call is owed.
    failures = models.PositiveIntegerField(default=0)  # Since the job last ended.
    error = models.TextField(blank=True)
    traceback = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["job", "name"], name="seawall_hook_call_once")]
        indexes = [
            models.Index(
                fields=["retry_at"], condition=Q(retry_at__isnull=False), name="seawall_hook_call_due"
            )
        ]

    def __str__(self) -> str:
        return self.name
