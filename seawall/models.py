from collections.abc import Iterable

from django.db import models
from django.utils import timezone

from seawall.formatting import one_line, shorten


class AuditRecord(models.Model):
    """One thing that an operator did, by admin, REST or command."""

    KEPT = 100_000

    at = models.DateTimeField(default=timezone.now)
    actor = models.CharField(max_length=200)
    action = models.CharField(max_length=100)
    target = models.CharField(max_length=500)
    # The ids of the rows that a filter selected, separated by spaces.
    ids = models.TextField(blank=True, db_default="")

    class Meta:
        ordering = ["-id"]
        default_permissions = ["view"]
        permissions = [("operate", "Can operate Seawall")]

    def __str__(self) -> str:
        return f"{self.actor}: {self.action} {self.target}"

    @classmethod
    def add(cls, actor: str, action: str, target: str, ids: Iterable[object] = ()) -> None:
        actor, target = shorten(one_line(actor), 200), shorten(one_line(target), 500)
        added = cls.objects.create(actor=actor, action=action, target=target, ids=" ".join(map(str, ids)))
        cls.objects.filter(id__lte=added.id - cls.KEPT).delete()


class Submission(models.Model):
    """An admin form that has been sent, so that a double click does not act twice."""

    digest = models.CharField(max_length=64, primary_key=True)
    at = models.DateTimeField(default=timezone.now)
    location = models.TextField(blank=True)  # Where its response led. Empty while it is being handled.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class Presence(models.Model):
    """The latest heartbeat of one background process."""

    role = models.CharField(max_length=150)
    host = models.CharField(max_length=255)
    pid = models.PositiveIntegerField()
    last_seen = models.DateTimeField()
    queues = models.JSONField(null=True)  # Those that a worker serves.
    trouble = models.TextField(blank=True, db_default="")  # Why it does no work, although it is alive.

    class Meta:
        default_permissions = ["view"]
        constraints = [models.UniqueConstraint(fields=["role", "host", "pid"], name="seawall_presence_once")]

    def __str__(self) -> str:
        return f"{self.role} on {self.host}, process {self.pid}"


class ServiceLease(models.Model):
    """Which process runs a singleton service."""

    name = models.CharField(max_length=100, primary_key=True)
    holder = models.UUIDField()  # New on each acquisition, so an earlier holder cannot renew or free it.
    host = models.CharField(max_length=255)
    pid = models.PositiveIntegerField()
    expires_at = models.DateTimeField()

    class Meta:
        default_permissions = ["view"]

    def __str__(self) -> str:
        return f"{self.name} on {self.host}, process {self.pid}"
