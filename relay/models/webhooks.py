import json
from typing import Any
from urllib.parse import parse_qsl

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.datastructures import CaseInsensitiveMapping

from relay.webhooks import sealing
from seawall.ids import new_id


class Webhook(models.Model):
    """A request from one of `webhooks.sources`, whose signature has been verified."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    source = models.CharField(max_length=64)
    type = models.CharField(max_length=255, blank=True)
    provider_id = models.CharField("provider's id", max_length=255, blank=True)
    digest = models.CharField(max_length=64, blank=True)  # Of what was signed, unless that has the id in it.
    order_key = models.CharField(max_length=255, blank=True)
    stored_headers = models.JSONField(default=dict)
    stored_body = models.BinaryField()
    received_at = models.DateTimeField(default=timezone.now)
    # The latest job and delivery that handle it. Either may be pruned before this row is.
    job_id = models.UUIDField(null=True)
    delivery_id = models.UUIDField(null=True)
    handled_at = models.DateTimeField(null=True)  # When pruning found that those had succeeded.

    class Meta:
        verbose_name = "received webhook"
        ordering = ["-id"]
        default_permissions = ["view"]
        constraints = [
            models.UniqueConstraint(
                fields=["provider_id", "source"], condition=~Q(provider_id=""), name="seawall_webhook_id"
            ),
            models.UniqueConstraint(
                fields=["digest", "source"], condition=~Q(digest=""), name="seawall_webhook_digest"
            ),
        ]
        indexes = [
            models.Index(fields=["source", "id"], name="seawall_webhook_list_source"),
            models.Index(fields=["type", "id"], name="seawall_webhook_list_type"),
            models.Index(fields=["id"], condition=Q(handled_at=None), name="seawall_webhook_unhandled"),
        ]

    def __str__(self) -> str:
        return f"{self.type or 'Webhook'} from {self.source} ({self.id})"

    @property
    def body(self) -> bytes:
        return bytes(self.stored_body)

    @property
    def headers(self) -> CaseInsensitiveMapping[str]:
        """Without signatures, cookies and other credentials."""
        return CaseInsensitiveMapping(self.stored_headers)

    @property
    def json(self) -> Any:
        return parsed(self.body, self.stored_headers.get("content-type", ""))


def parsed(body: bytes, content_type: str) -> Any:
    """JSON, or a form as a dict. A form's only field `payload` is JSON, as GitHub and Slack send it."""
    # Tools such as curl label JSON as a form unless they are told otherwise.
    if not content_type.lower().startswith("application/x-www-form-urlencoded") or body[:1] in (b"{", b"["):
        return json.loads(body)
    form = dict(parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=10_000))
    return json.loads(form["payload"]) if form.keys() == {"payload"} else form


class Endpoint(models.Model):
    """Where one of the site's customers wants messages. Senders lock this row to keep its share exact."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    owner = models.CharField(max_length=255)
    host = models.CharField(max_length=255)  # The rest of its URL may be a secret.
    stored_types = models.TextField("types")  # Patterns, with spaces between them.
    description = models.CharField(max_length=255, blank=True)
    sealed = models.TextField()  # Its URL and its secrets, encrypted.
    sealed_by = models.CharField(max_length=16, db_index=True)  # Stands for the `SECRET_KEY` that did that.
    created_at = models.DateTimeField(default=timezone.now)
    disabled_at = models.DateTimeField(null=True)
    disabled_because = models.CharField(max_length=300, blank=True)

    # Its circuit, which `relay.webhooks.sending.circuit` explains.
    failures = models.PositiveIntegerField(default=0)
    failing_since = models.DateTimeField(null=True)
    failed_at = models.DateTimeField(null=True)
    probe_at = models.DateTimeField(null=True)
    look_at = models.DateTimeField(null=True)  # Set while it has parked messages: when to let some go.

    class Meta:
        verbose_name = "webhook endpoint"
        ordering = ["-id"]
        default_permissions = ["view"]
        indexes = [
            models.Index(fields=["owner", "id"], name="seawall_endpoint_owner"),
            models.Index(
                fields=["look_at"], condition=Q(look_at__isnull=False), name="seawall_endpoint_parked"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.host} of {self.owner} ({self.id})"

    @property
    def types(self) -> list[str]:
        return self.stored_types.split()

    @property
    def is_enabled(self) -> bool:
        return self.disabled_at is None

    @property
    def url(self) -> str:
        """This and `secret` raise `sealing.Unreadable` if the key that encrypted them is gone."""
        return sealing.unseal(self.sealed).url

    @property
    def secret(self) -> str:
        return sealing.unseal(self.sealed).secret

    def seal(self, contents: sealing.Contents) -> None:
        self.sealed, self.sealed_by = sealing.seal(contents), sealing.current_key()


class Message(models.Model):
    """What was published. Each endpoint that wanted it has a `Delivery`, and they share this body."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    owner = models.CharField(max_length=255)
    type = models.CharField(max_length=255)
    key = models.CharField("idempotency key", max_length=255, blank=True)
    digest = models.CharField(max_length=64)  # Of its type and data, by which a repeat is recognised.
    body = models.BinaryField()
    endpoint_count = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)

    is_new = False  # Not stored. Whether the call that returned this published it, and did not find it.

    class Meta:
        ordering = ["-id"]
        default_permissions = []
        constraints = [
            models.UniqueConstraint(fields=["key", "owner"], condition=~Q(key=""), name="seawall_message_key")
        ]

    def __str__(self) -> str:
        return f"{self.type} ({self.id})"
