from django.db import models
from django.utils import timezone
from knox.models import AuthToken


class Token(AuthToken):
    """django-rest-knox's token, under Seawall's name and permissions."""

    ID_LENGTH = 12
    # knox finds a token by its first characters, in `token_key`. Seawall keeps one of these scopes there
    # instead, so a site that uses knox for its own API does not accept Seawall's tokens.
    FULL, METRICS = "seawall", "seawall metrics"

    class Meta:
        proxy = True
        verbose_name = "API token"
        ordering = ["-created"]
        default_permissions = ["view"]

    def __str__(self) -> str:
        return f"{self.short_id} of {self.user.get_username()}"

    @property
    def state(self) -> str:
        if not self.user.is_active:
            return "user deactivated"
        return "expired" if self.expiry and self.expiry <= timezone.now() else "active"

    @property
    def metrics_only(self) -> bool:
        return bool(self.token_key == self.METRICS)

    @property
    def scope(self) -> str:
        return "metrics" if self.metrics_only else "full"

    @property
    def short_id(self) -> str:
        """A prefix of the hash, which says nothing about the secret."""
        return str(self.digest[: self.ID_LENGTH])


class LoginAttempt(models.Model):
    """A recent login to the admin that failed, or is being checked."""

    name = models.CharField(max_length=64, db_index=True)  # A keyed hash.
    address = models.CharField(max_length=64, db_index=True)
    at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"from {self.address} at {self.at}"
