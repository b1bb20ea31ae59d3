"""Jobs for the fault tests. A process loads them only under `ledger.fault_settings`."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path
from uuid import UUID

from celery import current_app
from django.db import connection, transaction
from django.db.backends.signals import connection_created
from django.db.models import Count, OuterRef, Subquery
from django.dispatch import receiver
from ledger.models import Entry

from jobs import control, current_job, job
from jobs.models import Job, Schedule

SCHEDULES = 50


def stay_at(gate):
    """Like `wait_at`, but it ignores cancellation: only the fence can keep such a job from succeeding."""
    Path(f"{gate}.pid").write_text(str(os.getpid()))
    Path(f"{gate}.reached").touch()
    while not Path(f"{gate}.open").exists():
        time.sleep(0.02)


@job(name="faults.post", atomic=True, retry_delay=0.1)
def post(label: str, gate: str = "") -> None:
    Entry.objects.create(label=label)
    if gate and current_job().attempt == 1:
        stay_at(gate)


@job(name="faults.post_slowly", atomic=True)
def post_slowly(label: str) -> None:
    """Its first attempt stays in a statement, during which PostgreSQL does not read from its client."""
    Entry.objects.create(label=label)
    if current_job().attempt == 1:
        connection.cursor().execute("SELECT pg_sleep(100)")


@job(name="faults.exhaust", retries=0)
def exhaust() -> None:
    raise MemoryError


@job(name="faults.hold")
def hold(gate: str) -> int:
    """Each attempt has a gate of its own. It holds no lock on the database while it stays there."""
    stay_at(f"{gate}{current_job().attempt}")
    return current_job().attempt


@job(name="faults.post_in_time", atomic=True, timeout=3, retry_delay=0.1)
def post_in_time(label: str, gate: str, in_sql: bool) -> None:
    Entry.objects.create(label=label)
    if current_job().attempt == 1:
        if in_sql:
            connection.cursor().execute("SELECT pg_sleep(100)")
        stay_at(gate)


def tick() -> None:
    Entry.objects.create(label=f"tick-{current_job().id}")


for number in range(SCHEDULES):  # A late beat makes up for every tick, so that they can be counted exactly.
    job(name=f"faults.tick{number}", atomic=True, every=1, misfire=100, overlap="allow")(tick)


def first_ticks():
    """When each schedule began, counted back from its next tick. A tick lost or fired twice moves it."""
    jobs = Job.objects.filter(name=OuterRef("job_name")).values("name").annotate(count=Count("id"))
    schedules = Schedule.objects.filter(name__startswith="faults.tick")
    return {
        row.name: row.next_run_at - timedelta(seconds=(row.fired or 0) + row.owed)
        for row in schedules.annotate(fired=Subquery(jobs.values("count")))
    }


def trap_a_beat(execute, sql, parameters, *more):
    """Hold the first beat to find the trap set, between storing a tick's job and committing it."""
    result = execute(sql, parameters, *more)
    if re.match(r"INSERT INTO .?seawall_jobs_job\b", sql) and "faults.tick" in str(parameters):
        with suppress(FileNotFoundError):
            Path("beat.trap").rename("beat.sprung")
            Path("beat.job").write_text(str(UUID(str(parameters[0]))))
            stay_at("beat")
    return result


@receiver(connection_created)
def lay_the_trap(connection, **_):
    if trap_a_beat not in connection.execute_wrappers:
        connection.execute_wrappers.append(trap_a_beat)


def retry_while_maintenance_holds_the_parent():
    """Maintenance locks a parent and then its dependent, and in between a person retries that dependent."""
    parent = post.using(delay=600).enqueue("parent")
    dependent = post.using(after=parent).enqueue("dependent")
    control.cancel(dependent.id)

    def retry():
        with closing(connection):
            return control.retry(dependent.id)

    with ThreadPoolExecutor(1) as thread, transaction.atomic(), connection.cursor() as cursor:
        Job.objects.select_for_update().get(id=parent.id)
        retried = thread.submit(retry)
        while (
            not retried.done() and not cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone()
        ):
            time.sleep(0.01)
        free = Job.objects.select_for_update(skip_locked=True).filter(id=dependent.id).exists()
    return free and retried.result()


def redeliver_overdue(visibility_timeout):
    """What each worker does on Redis, though only every 100 s."""
    options = {"visibility_timeout": visibility_timeout}
    with current_app.connection_for_read(transport_options=options) as broker:
        broker.default_channel.qos.restore_visible(num=1000, interval=1)
