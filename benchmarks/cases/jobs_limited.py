"""A backlog of 10,000 jobs under a concurrency limit, with more worker processes than the limit."""

import importlib
import statistics
import time

from benchmarks import servers
from benchmarks.measuring import Target, figure
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

BACKLOG, LIMIT, LENGTH, PROCESSES = 10_000, 4, 0.1, 8
WINDOW = 15  # Seconds of the drain that are measured.

TASKS = f"""
import time
from jobs import job

@job(name="bench.limited", concurrency={LIMIT})
def limited() -> None:
    time.sleep({LENGTH})

@job(name="bench.other")
def other() -> None: ...
"""


def run():
    with (
        PostgresServer("fsync=on") as postgres,
        servers.site_with({"tasks.py": TASKS}, postgres.create_database()) as site,
    ):
        servers.enter(site)
        from jobs.models import Job

        tasks = importlib.import_module("bench.tasks")
        tasks.limited.enqueue_many([()] * BACKLOG)
        site.worker(concurrency=PROCESSES)
        done = Job.objects.filter(name="bench.limited", state="succeeded")
        before, started = eventually(done.count, 60), time.monotonic()
        while time.monotonic() < started + WINDOW:
            tasks.other.enqueue()
            time.sleep(0.5)
        rate = (done.count() - before) / (time.monotonic() - started)
        others = Job.objects.filter(name="bench.other")
        waits = [1000 * (job.started_at - job.created_at).total_seconds() for job in others]
    yield figure("limited jobs", f"{rate:.1f} a second, where the limit allows {LIMIT / LENGTH:.0f}")
    yield figure(
        "other jobs start after", f"{statistics.median(waits):.0f} ms, and at worst {max(waits):.0f} ms"
    )
    yield Target("share of the limit", rate / (LIMIT / LENGTH), at_least=0.8)
