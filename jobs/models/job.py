import json
from typing import Any

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now

from jobs.errors import NeedsOperator
from jobs.states import ENDED, FINISHED, Outcome, Priority, State
from seawall.ids import new_id
from seawall.limits.rates import Rate
from seawall.telemetry import traces


def _in_any(*states: State) -> Q:
    return Q(*(("state", state) for state in states), _connector=Q.OR)


_NOT_SUCCEEDED = _in_any(*(state for state in State if state != State.SUCCEEDED))
# The conditions of two indexes, which a query must repeat if SQLite is to use them.
IN_A_LINE = ~Q(line="") & ~Q(state="succeeded") & ~Q(state="cancelled")
HAS_LEFT_ITS_LINE = Q(state="succeeded") | Q(state="cancelled") | Q(place=None)

_ORDER, _DEBOUNCE = "order ", "debounce "


def order_line(key: str) -> str:
    return _ORDER + key


def debounce_line(name: str, key: str) -> str:
    """One job's arguments cannot replace another's, so each name has debounce keys of its own."""
    return f"{_DEBOUNCE}{name} {key}"


class Job(models.Model):
    """One call of a job function, from its enqueue to its end. Its times are on the database's clock."""

    id = models.UUIDField(primary_key=True, default=new_id)
    name = models.CharField(max_length=200)
    queue = models.CharField(max_length=64)
    arguments = models.TextField()  # JSON as text: PostgreSQL's own type refuses NUL and alters numbers.
    key = models.CharField("idempotency key", max_length=255, blank=True)
    retries = models.PositiveIntegerField()
    retry_delay = models.FloatField()
    priority = models.SmallIntegerField(choices=Priority, default=Priority.NORMAL)
    limit_key = models.CharField(max_length=255, blank=True)  # Empty if it has neither limit.
    concurrency = models.PositiveIntegerField(null=True)
    rate_count = models.PositiveIntegerField(null=True)
    rate_period = models.FloatField(null=True)
    fair_key = models.CharField(max_length=255, blank=True, default="", db_default="")
    # Its order key or debounce key, and its place among the jobs that share it. See `storage.lines`.
    line = models.CharField(max_length=500, blank=True, default="", db_default="")
    place = models.BigIntegerField(null=True)
    trace = models.TextField(blank=True, db_default="")  # The request id and trace of whatever enqueued it.

    state = models.CharField(max_length=20, choices=State)
    attempt = models.PositiveIntegerField(default=0)  # The number of the latest one.
    failures = models.PositiveIntegerField(default=0)  # These two start again when a person retries.
    crashes = models.PositiveIntegerField(default=0)  # Those in a row with the same checkpoint.
    error = models.TextField(blank=True)
    stored_result = models.TextField(blank=True)  # These two are versioned JSON, like the arguments.
    stored_checkpoint = models.TextField(blank=True)
    progress = models.FloatField(null=True)  # From 0 to 1.
    progress_note = models.CharField(max_length=200, blank=True)
    cancel_requested = models.BooleanField(default=False)
    # Who or what last asked for that: "operator NAME", "job ID" for a job that it needed, or other words.
    cancelled_by = models.CharField(max_length=255, blank=True, default="", db_default="")
    promoted = models.BooleanField(default=False)  # It was blocked, and now has a permit reserved.
    awaited = models.BooleanField(default=False)  # Its dependents have yet to be released.
    holds_others = models.BooleanField(default=False, db_default=False)  # Jobs of its line may wait for it.

    created_at = models.DateTimeField(db_default=Now())
    run_at = models.DateTimeField(db_default=Now())
    queued_at = models.DateTimeField(db_default=Now())  # When it last entered its queue.
    expires_at = models.DateTimeField(null=True)  # Only until it starts or is cancelled.
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    claim = models.UUIDField(null=True)  # Only the holder of this may record an outcome.
    lease_until = models.DateTimeField(null=True)
    worker = models.CharField(max_length=255, blank=True)
    task_id = models.CharField("Celery task id", max_length=64, blank=True)

    is_new = False  # Not stored. Whether the enqueue that returned this made it, and did not find it.
    counted_at: float | None = None  # Not stored. When this process counted its start against its rate.
    # Not stored. Whether it runs in a transaction at REPEATABLE READ or above, which cannot update this row
    # once a heartbeat has.
    in_snapshot = False

    class Meta:
        default_permissions = ["view"]
        constraints = [
            models.UniqueConstraint(fields=["name", "key"], condition=~Q(key=""), name="seawall_job_key")
        ]
        # Each serves a query that must not read the history. SQLite uses a partial index only if the query
        # has one of the condition's alternatives, so those are not written with IN. `lease_until` is in no
        # index, so that a heartbeat rewrites none.
        indexes = [
            # Claiming.
            models.Index(
                fields=["queue", "-priority", "fair_key", "run_at", "id"],
                condition=Q(state="queued"),
                name="seawall_job_fair",
            ),
            models.Index(fields=["line", "place"], condition=IN_A_LINE, name="seawall_job_place"),
            models.Index(
                fields=["id"], condition=Q(holds_others=True) & HAS_LEFT_ITS_LINE, name="seawall_job_holding"
            ),
            models.Index(
                fields=["expires_at"], condition=Q(expires_at__isnull=False), name="seawall_job_expiry"
            ),
            # Pausing and counting a queue's jobs.
            models.Index(
                fields=["state", "queue", "-priority", "run_at", "id"],
                condition=_in_any(State.WAITING, State.QUEUED, State.PAUSED, State.BLOCKED),
                name="seawall_job_line",
            ),
            # Counting, blocking and promoting a limit's jobs.
            models.Index(
                fields=["limit_key", "state", "promoted", "-priority", "run_at", "id"],
                condition=~Q(limit_key="") & _in_any(State.QUEUED, State.BLOCKED, State.RUNNING),
                name="seawall_job_limit",
            ),
            models.Index(
                fields=["state", "run_at"], condition=Q(state=State.SCHEDULED), name="seawall_job_due"
            ),
            models.Index(fields=["state"], condition=Q(awaited=True), name="seawall_job_awaited"),
            # Pruning.
            models.Index(
                fields=["state", "finished_at"], condition=_in_any(*FINISHED), name="seawall_job_finished"
            ),
            # Operators' lists, which go by id. The first also finds the running jobs. Succeeded jobs are most
            # of the table, and without an index of their own PostgreSQL looks for them in the primary key.
            models.Index(fields=["state", "id"], condition=_NOT_SUCCEEDED, name="seawall_job_list_state"),
            models.Index(fields=["id"], condition=Q(state="succeeded"), name="seawall_job_list_succeeded"),
            # The conditions keep SQLite from choosing these two indexes for queries other than lists.
            models.Index(
                fields=["queue", "id"], condition=~Q(queue="default"), name="seawall_job_list_queue"
            ),
            models.Index(fields=["name", "id"], condition=~Q(name=""), name="seawall_job_list_name"),
            models.Index(fields=["line", "id"], condition=~Q(line=""), name="seawall_job_list_line"),
            models.Index(
                fields=["fair_key", "id"],
                condition=~Q(fair_key="") & ~Q(fair_key=F("name")),
                name="seawall_job_list_fair",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.id}"

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def needs_operator(self) -> bool:
        """Whether its steps have stopped it. It is failed, but has not been undone, and no hook has run."""
        return self.state == State.FAILED and self.error.startswith(f"{NeedsOperator.__name__}:")

    @property
    def order_key(self) -> str:
        return self.line.removeprefix(_ORDER) if self.line.startswith(_ORDER) else ""

    @property
    def debounce_key(self) -> str:
        return self.line.split(" ", 2)[2] if self.line.startswith(_DEBOUNCE) else ""

    @property
    def rate(self) -> Rate | None:
        return Rate(self.rate_count, self.rate_period) if self.rate_count and self.rate_period else None

    @property
    def request_id(self) -> str:
        """What its log lines and outbound calls carry."""
        return traces.request_id_in(self.trace) or str(self.id)

    @property
    def result(self) -> Any:
        """What the function returned, as JSON holds it. None if it has not succeeded."""
        return json.loads(self.stored_result).get("value") if self.stored_result else None


class Attempt(models.Model):
    """An attempt that has ended. The one in progress is described by its job's row."""

    KEPT = 100  # For each job.

    job = models.ForeignKey(Job, models.CASCADE, related_name="attempts", db_index=False)
    number = models.PositiveIntegerField()
    outcome = models.CharField(max_length=20, choices=Outcome)
    worker = models.CharField(max_length=255)
    task_id = models.CharField("Celery task id", max_length=64, blank=True)
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField(db_default=Now())
    error = models.TextField(blank=True)
    traceback = models.TextField(blank=True)
    # An atomic job's result, from its commit until the job's row has it. See `Job.in_snapshot`.
    stored_result = models.TextField(blank=True, db_default="")
    checkpoint_digest = models.CharField(max_length=64, blank=True, db_default="")  # Only of a crash.

    class Meta:
        ordering = ["number"]
        default_permissions = ["view"]
        constraints = [models.UniqueConstraint(fields=["job", "number"], name="seawall_attempt_once")]

    def __str__(self) -> str:
        return f"#{self.number}"
