from django.db import models


class Steering(models.Model):
    """What operators have decided for one upstream. It is a row so that it outlives Redis."""

    upstream = models.CharField(max_length=64, primary_key=True)
    mode = models.CharField(max_length=20, default="automatic")
    resets = models.PositiveIntegerField(default=0)  # A process that sees this grow closes its circuit.
    fault = models.JSONField(null=True, blank=True)
    fault_until = models.DateTimeField(null=True, blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.upstream}: {self.mode}"


class Upstream(Steering):
    """Gives upstreams their place in the admin. One has a row only once it has been overridden."""

    class Meta:
        proxy = True
        default_permissions = ["view"]


class SharedToken(models.Model):
    """The OAuth token that all processes use for one client."""

    name = models.CharField(max_length=64, primary_key=True)  # A keyed digest of the client's settings.
    encrypted = models.TextField(default="")
    written_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
