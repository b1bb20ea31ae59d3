"""Carries deliveries of formats 1 and 2 over to format 3. No process of an earlier release may be running.

In format 1 a job sent each delivery, and format 2 let those jobs hand theirs over one by one. This hands over
the rest, and ends the jobs. It is one transaction, and it imports nothing of Seawall's, which may change.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from django.conf import settings
from django.db import migrations, models
from django.db.models import Exists, F, OuterRef, Q, Subquery
from django.db.models.functions import Coalesce, Least, Now
from django.utils import timezone

BATCH = 500
# A line goes by place and then by id, so the stored turns keep their order, ahead of every new one.
EARLIEST_PLACE = datetime(2000, 1, 1, tzinfo=UTC)

OPEN = ("pending", "running")
LOST = "The worker stopped during the call"
REMOVED_JOBS = ("relay.deliver", "relay.wake", "relay.apply_caps")
ORDERED_BY_PATH = ("PUT", "PATCH", "DELETE")
METHOD_OVERRIDES = ("x-http-method", "x-http-method-override", "x-method-override")


def carry_on(apps: Any, schema_editor: Any) -> None:
    connection = schema_editor.connection

    def table(label: str) -> Any:
        return apps.get_model(label)._base_manager.using(connection.alias).order_by()

    deliveries, attempts, turns = (table(f"seawall_relay.{it}") for it in ("Delivery", "Attempt", "Turn"))
    jobs = table("seawall_jobs.Job")
    take_over_from_jobs(deliveries, jobs)
    doubt_calls_in_flight(deliveries, attempts)
    cancel_with_jobs(deliveries, jobs)
    note_failures(deliveries, attempts)
    keep_lines(deliveries, turns)
    order_by_path(deliveries, turns)
    mark_overtaken(deliveries, turns)
    end_removed_jobs(jobs, table("seawall_jobs.Attempt"), table("seawall_jobs.Schedule"))
    if connection.vendor == "postgresql":  # It refuses to alter a table whose deferred checks have not run.
        connection.check_constraints()


def take_over_from_jobs(deliveries: Any, jobs: Any) -> None:
    job = jobs.filter(id=OuterRef("job_id"))
    names = ("queue", "trace", "retries", "retry_delay", "failures", "run_at")
    copied = {name: Subquery(job.values(name)) for name in names}
    for batch in batches(deliveries.filter(state__in=OPEN, job_id__isnull=False)):
        batch.filter(Exists(job)).update(**copied)
        batch.filter(~Exists(job)).update(retries=10, retry_delay=5, run_at=F("due_at"))  # The defaults.
        # Its job slept only because the upstream was paused, and the pause now holds it back by itself.
        batch.filter(held=True).update(run_at=Least("due_at", Now()))


def doubt_calls_in_flight(deliveries: Any, attempts: Any) -> None:
    """The sender turns one that may not be repeated into `unknown`, without sending it."""
    for batch in batches(deliveries.filter(state="running")):
        attempts.filter(delivery__in=batch, outcome="sending").update(outcome="uncertain", error=LOST)
        batch.update(state="pending", in_doubt=True, resend_allowed=False, detail=LOST, run_at=Now())
    for batch in batches(deliveries.filter(lease_until__isnull=False)):
        batch.update(lease_until=None)


def cancel_with_jobs(deliveries: Any, jobs: Any) -> None:
    cancelled = jobs.filter(Q(state="cancelled") | Q(state="running", cancel_requested=True))
    pending = deliveries.filter(state="pending").alias(job=Coalesce("job_id", "former_job_id"))
    for batch in batches(pending.filter(Exists(cancelled.filter(id=OuterRef("job"))))):
        batch.update(state="cancelled", detail="Its job was cancelled", run_at=None, finished_at=Now())


def note_failures(deliveries: Any, attempts: Any) -> None:
    """A replay moves `due_at`, and the attempts before it no longer count."""
    since_due = attempts.filter(delivery=OuterRef("id"), started_at__gte=OuterRef("due_at"))
    latest = Subquery(since_due.order_by("-number").values("started_at")[:1])
    for batch in batches(deliveries.filter(attempt_count__gt=0).exclude(state="delivered")):
        batch.update(failed_at=latest)


def keep_lines(deliveries: Any, turns: Any) -> None:
    # A web process of format 1 could replay an ordered delivery, and did not put it back in line.
    for batch in batches(turns.filter(state="done", delivery__state="pending")):
        deliveries.filter(id__in=batch.values("delivery")).update(in_line=True)
        batch.update(state="waiting")
    # Format 2 granted keys one by one. Now a delivery holds all of its keys or none.
    waits = Exists(turns.filter(delivery=OuterRef("delivery"), state="waiting"))
    for batch in batches(turns.filter(waits, state="holding")):
        batch.update(state="waiting")


def order_by_path(deliveries: Any, turns: Any) -> None:
    """Give a turn to each write that may yet be sent, so that a new one to its path cannot overtake it.

    One that has turns gets no other, since two lines that disagreed on the order would wait for each other.
    """
    states = {"pending": "waiting", "unknown": "holding", "failed": "done", "cancelled": "done"}
    unordered = deliveries.filter(~Exists(turns.filter(delivery=OuterRef("id"))), state__in=list(states))
    for writes in ordered_by_path(unordered):
        turns.bulk_create(
            turns.model(
                delivery_id=row.id, digest=digest, key=path[:255], state=states[row.state], place=row.due_at
            )
            for row, path, digest in writes
        )
        in_line = [row.id for row, _, _ in writes if states[row.state] != "done"]
        deliveries.filter(id__in=in_line).update(in_line=True)


def mark_overtaken(deliveries: Any, turns: Any) -> None:
    """A delivered write gets no turn, yet a replay of an earlier one to its path would undo it."""
    ended = turns.filter(state="done", place__gt=EARLIEST_PLACE)
    if not (digests := set(ended.values_list("digest", flat=True))):
        return
    latest: dict[str, datetime] = {}
    for writes in ordered_by_path(deliveries.filter(state="delivered")):
        for row, _, digest in writes:
            if digest in digests:
                latest[digest] = max(row.due_at, latest.get(digest, row.due_at))
    for digest, due_at in latest.items():
        ended.filter(digest=digest, place__lt=due_at).update(overtaken=True)


def end_removed_jobs(jobs: Any, attempts: Any, schedules: Any) -> None:
    """They stay as cancelled jobs, with their attempts, until they are pruned."""
    for batch in batches(jobs.filter(name__in=REMOVED_JOBS).exclude(state__in=["succeeded", "cancelled"])):
        running = batch.filter(state="running").values(
            "worker", "task_id", "started_at", job_id=F("id"), number=F("attempt")
        )
        attempts.bulk_create(
            (attempts.model(**it, outcome="cancelled") for it in running), ignore_conflicts=True
        )
        batch.exclude(state="failed").update(
            error="An upgrade removed this job. Deliveries no longer need it."
        )
        batch.update(
            state="cancelled",
            finished_at=Now(),
            claim=None,
            lease_until=None,
            cancel_requested=False,
            promoted=False,
        )
    schedules.filter(job_name__in=REMOVED_JOBS, declared=True).delete()
    schedules.filter(job_name__in=REMOVED_JOBS).update(paused=True, error="", owed=0)


def ordered_by_path(deliveries: Any) -> Iterator[Sequence[tuple[Any, str, str]]]:
    """Batches of the PUT, PATCH and DELETE writes among these, each with its path and that key's digest."""
    possible = Q(method__in=ORDERED_BY_PATH) | Q(headers__has_any_keys=METHOD_OVERRIDES)
    for batch in batches(deliveries.filter(possible)):
        rows = batch.only("upstream", "method", "target", "headers", "state", "due_at").order_by("id")
        yield [(row, *path_key(row)) for row in rows if meant_method(row) in ORDERED_BY_PATH]


def meant_method(row: Any) -> str:
    return str(next((row.headers[it] for it in METHOD_OVERRIDES if it in row.headers), row.method)).upper()


def path_key(row: Any) -> tuple[str, str]:
    path = (
        quote(unquote_to_bytes(row.target.partition("?")[0]), safe="/!$&'()*+,;=:@").removesuffix("/") or "/"
    )
    return path, hashlib.sha256(json.dumps([row.upstream, "(path)", path]).encode()).hexdigest()


def batches(rows: Any) -> Iterator[Any]:
    """Querysets that select the rows by id, oldest first, so a change to a row does not take it out of one."""
    ids = list(rows.order_by("id").values_list("id", flat=True))
    for start in range(0, len(ids), BATCH):
        yield rows.model._base_manager.using(rows.db).filter(id__in=ids[start : start + BATCH]).order_by()


class Migration(migrations.Migration):
    dependencies = [
        ("seawall_jobs", "0002_indexes"),
        ("seawall_relay", "0003_operating"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="delivery",
            name="seawall_delivery_queued",
        ),
        migrations.RemoveIndex(
            model_name="delivery",
            name="seawall_delivery_job",
        ),
        migrations.RemoveIndex(
            model_name="delivery",
            name="seawall_delivery_releasing",
        ),
        migrations.RemoveIndex(
            model_name="turn",
            name="seawall_turn_line",
        ),
        migrations.AddField(
            model_name="delivery",
            name="awaits_recovery",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="delivery",
            name="failed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="limiter",
            name="failed_rounds",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="limiter",
            name="failing_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="limiter",
            name="probe_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="limiter",
            name="failed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="limiter",
            name="risk_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="limiter",
            name="succeeded_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="limiter",
            name="unknown_rounds",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="turn",
            name="place",
            field=models.DateTimeField(default=EARLIEST_PLACE),
        ),
        migrations.AlterField(
            model_name="turn",
            name="place",
            field=models.DateTimeField(default=timezone.now),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="format",
            field=models.PositiveSmallIntegerField(default=3),
        ),
        migrations.RunPython(carry_on),
        migrations.RemoveField(
            model_name="delivery",
            name="former_job_id",
        ),
        migrations.RemoveField(
            model_name="delivery",
            name="held",
        ),
        migrations.RemoveField(
            model_name="delivery",
            name="job_id",
        ),
        migrations.RemoveField(
            model_name="limiter",
            name="silent",
        ),
        migrations.RemoveField(
            model_name="orderkey",
            name="shared",
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("run_at__isnull", False), ("state", "pending")),
                fields=["upstream", "queue", "run_at"],
                name="seawall_delivery_queued",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(
                    ("finished_at__isnull", False),
                    ("in_line", True),
                    models.Q(("state", "unknown"), _negated=True),
                ),
                fields=["finished_at"],
                name="seawall_delivery_releasing",
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(fields=["digest", "state", "place", "id"], name="seawall_turn_line"),
        ),
    ]
