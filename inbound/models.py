from django.db import models


class IdempotencyKey(models.Model):
    """One caller's use of one key, and the response that it got."""

    digest = models.CharField(max_length=64, primary_key=True)  # Of the caller and the key.
    fingerprint = models.CharField(max_length=64)  # Of the request.
    inputs = models.JSONField(null=True)  # A digest of each other header and cookie that was read, by name.
    version = models.PositiveSmallIntegerField(default=1)  # Of those two digests and of `headers`.
    expires_at = models.DateTimeField(db_index=True)
    status = models.PositiveSmallIntegerField(null=True)  # None while the request is in progress.
    headers = models.JSONField(default=list)  # Since version 2 they are encrypted with the body instead.
    body = models.BinaryField(null=True)  # None if it streamed or was too large.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest[:12]
