from django.conf import settings
from django.db import models
from django.utils import timezone

from relay.config.schema import DeliveryConfig
from relay.deliveries.states import Outcome, State, TurnState
from relay.messages.responses import UpstreamResponse
from seawall.ids import new_id
from seawall.telemetry import traces

PYTHON_CALLER = "(relay.deliver)"  # No user can have this name.
TO_ENDPOINTS = "(webhooks)"  # The `upstream` of every message to a webhook endpoint. No upstream can have it.

# The conditions of partial indexes. A query that is to use one must repeat its condition.
QUEUED = models.Q(state=State.PENDING, run_at__isnull=False)
RELEASING_KEYS = models.Q(in_line=True, finished_at__isnull=False) & ~models.Q(state=State.UNKNOWN)


class Delivery(models.Model):
    """A caller's write, kept until the upstream has it. This table is the senders' queue."""

    BULKY = ("body", "response_body")
    ACTS_KEPT = 50

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)  # These sort by age.
    # The version of the method that made `fingerprint`. See `relay.deliveries.fingerprints`.
    format = models.PositiveSmallIntegerField(default=3)
    upstream = models.CharField(max_length=64)
    caller = models.ForeignKey(
        settings.AUTH_USER_MODEL, null=True, on_delete=models.SET_NULL, related_name="+", db_index=False
    )
    caller_name = models.CharField("caller", max_length=255)
    idempotency_key = models.CharField(max_length=255, blank=True)
    fingerprint = models.CharField(max_length=64)

    # Of a published message, whose row has the body. `relay.webhooks.sending` sends these.
    endpoint_id = models.UUIDField(null=True)
    message_id = models.UUIDField(null=True)

    method = models.CharField(max_length=10)
    target = models.TextField(blank=True)
    headers = models.JSONField(default=dict)
    body = models.BinaryField()
    # The trace context of the request that stored it.
    trace = models.TextField(blank=True, default="", db_default="")

    queue = models.CharField(max_length=64, default="default", db_default="default")
    retries = models.PositiveIntegerField(default=0, db_default=0)
    retry_delay = models.FloatField(default=0, db_default=0)
    # Failed attempts that count towards `retries`. A replay resets this and the next two.
    failures = models.PositiveIntegerField(default=0, db_default=0)
    failed_at = models.DateTimeField(null=True)  # When its latest attempt failed.
    # The latest failure looked like an outage, so the pause before a retry ends when the upstream is back.
    awaits_recovery = models.BooleanField(default=False, db_default=False)
    # When it may be claimed, on the database's clock. A pending one has none while it waits for an order key.
    run_at = models.DateTimeField(null=True)
    in_line = models.BooleanField(default=False, db_default=False)  # It has yet to release its order keys.
    # The name of the sender that made the latest attempt.
    sender = models.CharField(max_length=255, blank=True, default="", db_default="")
    lease_until = models.DateTimeField(null=True)  # Null unless it is running.

    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    # True if some attempt may have been processed and none is known to have been.
    in_doubt = models.BooleanField(default=False)
    detail = models.CharField(max_length=300, blank=True)
    # An operator has chosen to resend it despite `in_doubt`. The next uncertain attempt clears this.
    resend_allowed = models.BooleanField(default=False, db_default=False)
    acts = models.JSONField(default=list)  # Manual actions on it: [[time, action, actor], ...].
    attempt_count = models.PositiveIntegerField("attempts", default=0)
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(default=timezone.now)  # Later if it was delayed or replayed.
    finished_at = models.DateTimeField(null=True)

    response_status = models.PositiveSmallIntegerField(null=True)
    response_headers = models.JSONField(default=dict)
    response_body = models.BinaryField(null=True)  # Null if it was too large or broke off.
    bodies_expired = models.BooleanField(default=False)

    class Meta:
        verbose_name_plural = "deliveries"
        ordering = ["-id"]
        default_permissions = ["view"]
        constraints = [
            models.UniqueConstraint(
                fields=["idempotency_key", "caller"],
                condition=~models.Q(idempotency_key=""),
                name="seawall_delivery_key",
            ),
            models.UniqueConstraint(
                fields=["idempotency_key", "upstream"],
                condition=~models.Q(idempotency_key="") & models.Q(caller_name=PYTHON_CALLER),
                name="seawall_delivery_python_key",
            ),
        ]
        indexes = [
            models.Index(
                fields=["upstream", "queue", "run_at"], condition=QUEUED, name="seawall_delivery_queued"
            ),
            models.Index(fields=["finished_at"], condition=RELEASING_KEYS, name="seawall_delivery_releasing"),
            models.Index(fields=["caller", "id"], name="seawall_delivery_list_caller"),
            models.Index(fields=["upstream", "id"], name="seawall_delivery_list_upstream"),
            models.Index(fields=["state", "id"], name="seawall_delivery_list_state"),
            # Lists leave out messages to endpoints, which may be nearly all of the table.
            models.Index(
                fields=["id"], condition=~models.Q(upstream=TO_ENDPOINTS), name="seawall_delivery_list"
            ),
            models.Index(fields=["state", "upstream", "finished_at"], name="seawall_delivery_state"),
            models.Index(
                fields=["upstream", "due_at"],
                condition=models.Q(state=State.PENDING),
                name="seawall_delivery_due",
            ),
            models.Index(
                fields=["upstream", "finished_at"],
                condition=models.Q(state=State.DELIVERED, bodies_expired=False),
                name="seawall_delivery_bodies",
            ),
            models.Index(
                fields=["endpoint_id", "state", "awaits_recovery", "id"],
                condition=models.Q(endpoint_id__isnull=False),
                name="seawall_delivery_endpoint",
            ),
            models.Index(
                fields=["message_id"],
                condition=models.Q(message_id__isnull=False),
                name="seawall_delivery_message",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.method} to {self.upstream} ({self.id})"

    def take_retries_from(self, policy: DeliveryConfig) -> None:
        self.queue, self.retries, self.retry_delay = policy.queue, policy.retries, policy.delay

    @property
    def request_id(self) -> str:
        """The request id that its log lines and its attempts carry."""
        return traces.request_id_in(self.trace) or str(self.id)

    @property
    def request_line(self) -> str:
        return f"{self.method} {self.target or '/'}"

    @property
    def latest_response(self) -> UpstreamResponse | None:
        """The latest response, if all of it was kept."""
        if self.response_status is None or self.response_body is None:
            return None
        return UpstreamResponse(self.response_status, self.response_headers, bytes(self.response_body))


class Attempt(models.Model):
    """One try at sending a delivery. Committed as `sending` before the first byte leaves."""

    ANSWER_KEPT = 1024  # Bytes.

    delivery = models.ForeignKey(Delivery, on_delete=models.CASCADE, related_name="attempts", db_index=False)
    number = models.PositiveIntegerField()
    outcome = models.CharField(max_length=16, choices=Outcome, default=Outcome.SENDING)
    status = models.PositiveSmallIntegerField(null=True)
    error = models.CharField(max_length=100, blank=True)
    # The start of the response's body, if the attempt did not succeed.
    answer = models.TextField(blank=True, default="", db_default="")
    started_at = models.DateTimeField(default=timezone.now)
    duration = models.FloatField("seconds", null=True)

    class Meta:
        ordering = ["number"]
        default_permissions = []
        constraints = [models.UniqueConstraint(fields=["delivery", "number"], name="seawall_attempt_number")]

    def __str__(self) -> str:
        return f"Attempt {self.number}"


class OrderKey(models.Model):
    """A row to lock, so that writes with one chosen order key are stored one transaction after another."""

    digest = models.CharField(max_length=64, primary_key=True)

    class Meta:
        default_permissions = []

    def __str__(self) -> str:
        return self.digest


class Turn(models.Model):
    """A delivery's place in the line of one order key, which goes by `place` and then by id."""

    delivery = models.ForeignKey(Delivery, on_delete=models.CASCADE, related_name="turns")
    digest = models.CharField(max_length=64)  # A hash of the key, its upstream and its caller, if it has one.
    key = models.CharField(max_length=255)
    state = models.CharField(max_length=16, choices=TurnState)
    place = models.DateTimeField(default=timezone.now)  # When it joined the line, on the database's clock.
    # A later delivery was sent before this one, and has since been pruned.
    overtaken = models.BooleanField(default=False)

    class Meta:
        default_permissions = []
        indexes = [
            models.Index(fields=["digest", "state", "place", "id"], name="seawall_turn_line"),
            models.Index(fields=["key"], name="seawall_turn_key"),
        ]

    def __str__(self) -> str:
        return self.key


class Limiter(models.Model):
    """What all senders share for one upstream. They lock this row to keep limits and order exact."""

    upstream = models.CharField(max_length=64, primary_key=True)
    starts = models.JSONField(default=list)  # The rate's sliding window: [[expiry, attempts], ...].
    # When each sender last had work for this upstream. The recent ones share its concurrency.
    senders = models.JSONField(default=dict)

    # These are explained in `relay.deliveries.outages`.
    failed_rounds = models.PositiveIntegerField(default=0)  # Since the upstream last gave a clear answer.
    # How many of the failed rounds left a write `unknown`.
    unknown_rounds = models.PositiveIntegerField(default=0)
    failing_since = models.DateTimeField(null=True)
    failed_at = models.DateTimeField(null=True)
    succeeded_at = models.DateTimeField(null=True)
    probe_at = models.DateTimeField(null=True)  # No delivery that has failed is tried again before it.
    risk_at = models.DateTimeField(null=True)  # No attempt that could end as `unknown` starts before it.

    class Meta:
        default_permissions = []

    def __str__(self) -> str:
        return self.upstream


class Pause(models.Model):
    """While this row is there, no delivery to the upstream is sent."""

    upstream = models.CharField(max_length=64, primary_key=True)
    paused_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = []

    def __str__(self) -> str:
        return self.upstream


class Backlog(Pause):
    """A proxy model that gives backlogs a page in the admin. An upstream has a row only while paused."""

    class Meta:
        proxy = True
        default_permissions = []
