"""Jobs of five empty steps through two processes on PostgreSQL with fsync, against DBOS and Absurd."""

import importlib
import statistics
import time
from pathlib import Path

import absurd_sdk
import absurdctl
import psycopg
from dbos import DBOSClient

from benchmarks import servers
from benchmarks.job_tables import Worker, copy, empty_table, idle_cpu, noted
from benchmarks.measuring import Target, figure, medians
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

BACKLOG, WAITING = 600, 100_000
FILES = {
    "work.py": """
        import os, time

        def empty() -> int:
            return 1

        def note(what):
            file = os.open("starts", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.write(file, f"{what} {time.time():.6f}\\n".encode())
            os.close(file)
    """,
    "tasks.py": """
        from bench.work import empty, note
        from jobs import job, steps

        @job(name="bench.five")
        def five() -> None:
            for _ in range(5):
                steps.run("empty", empty)
            note("end")

        @job(name="bench.waits")
        def waits(event: str) -> None:
            steps.wait_for(event)
            note(event)
    """,
    "on_dbos.py": """
        import os, sys, threading
        from dbos import DBOS
        from bench.work import empty, note

        name, threads = sys.argv[1], int(sys.argv[2])
        DBOS(config={
            "name": "bench", "system_database_url": os.environ["PEER_URL"], "log_level": "WARNING",
            "application_version": "1", "executor_id": str(os.getpid()),
        })
        step = DBOS.step()(empty)

        @DBOS.workflow(name="five")
        def five():
            for _ in range(5):
                step()
            note("end")

        DBOS.launch()
        DBOS.register_queue(name, worker_concurrency=threads, polling_interval_sec=0.02)
        print("ready", flush=True)
        threading.Event().wait()
    """,
    "on_absurd.py": """
        import os
        from absurd_sdk import Absurd
        from bench.work import empty, note

        app = Absurd(os.environ["PEER_URL"])

        @app.register_task(name="five")
        def five(params, context):
            for _ in range(5):
                context.step("empty", empty)
            note("end")

        print("ready", flush=True)
        app.start_worker(batch_size=10, poll_interval=0.02)
    """,
}


def rate(enqueue, workers):
    def measure():
        Path("starts").write_text("")
        for _ in range(BACKLOG):
            enqueue()
        for worker in workers:
            worker.thaw()
        eventually(lambda: len(noted("end")) >= BACKLOG, 120, every=0.2)
        time.sleep(0.3)
        for worker in workers:
            worker.freeze()
        ends = noted("end")
        return (BACKLOG - 1) / (ends[-1] - ends[0])

    return measure


def peer_processes(site, url, *arguments):
    started = []
    for _ in range(2):
        started.append(site.start("peer", "-m", *arguments, env={"PEER_URL": url}))
        started[-1].wait_for_log("ready")
    for process in started:
        process.freeze()
    return started


def on_dbos(site, url, threads):
    workers = peer_processes(site, url, "bench.on_dbos", "bench", threads)
    client = DBOSClient(system_database_url=url)
    options = {"queue_name": "bench", "workflow_name": "five", "app_version": "1"}
    return rate(lambda: client.enqueue(options), workers)


def on_absurd(site, url):
    with psycopg.connect(url, autocommit=True) as database:
        database.execute(absurdctl.BUNDLED_SCHEMA_SQL)
    (client := absurd_sdk.Absurd(url)).create_queue()
    return rate(
        lambda: client.spawn("five", {}, queue="default"), peer_processes(site, url, "bench.on_absurd")
    )


def fill_waiting(tasks, worker):
    from django.db import connection

    from jobs.models import Job

    sample = tasks.waits.enqueue("sample")
    worker.thaw()
    eventually(lambda: Job.objects.filter(id=sample.id, state="scheduled").exists(), 60)
    worker.freeze()
    copy(sample, WAITING, arguments="replace(arguments, 'sample', 'event' || n)")
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO seawall_jobs_step (job_id, position, kind, name, wake_at) "
            "SELECT id, 0, 'wait', arguments::json -> 'arguments' ->> 'event', run_at FROM seawall_jobs_job "
            "WHERE id <> %s",
            [sample.id],
        )
        cursor.execute("VACUUM ANALYZE seawall_jobs_step")


def resumptions(worker):
    """Milliseconds from each emit to its job's next line."""
    from jobs import steps

    worker.thaw()
    waits = []
    for number in range(1, WAITING, WAITING // 40):
        time.sleep(0.1)
        emitted = time.time()
        steps.emit(event := f"event{number}")
        waits.append(1000 * (eventually(lambda event=event: noted(event), 30)[0] - emitted))
    return statistics.median(waits), max(waits[2:])  # Each process prepares its statements first.


def run():
    with PostgresServer("fsync=on") as postgres, servers.site_with(FILES, postgres.create_database()) as site:
        servers.enter(site)
        tasks, worker = importlib.import_module("bench.tasks"), Worker(site, postgres)
        empty_table()
        tasks.five.enqueue()
        eventually(lambda: noted("end"), 60)
        worker.freeze()
        racing = {
            "Seawall": rate(tasks.five.enqueue, [worker]),
            "DBOS, 8 threads each": on_dbos(site, postgres.create_database(), 8),
            "DBOS, 32 threads each": on_dbos(site, postgres.create_database(), 32),
            "Absurd": on_absurd(site, postgres.create_database()),
        }
        rates = medians(racing, rounds=3)
        yield from (figure(name, f"{value:,.0f} a second") for name, value in rates.items())
        best = max(value for name, value in rates.items() if name.startswith("DBOS"))
        yield Target("against the better DBOS", rates["Seawall"] / best, at_least=1.5)

        empty_table()
        idle = idle_cpu(worker)
        fill_waiting(tasks, worker)
        waiting = idle_cpu(worker)
        yield figure("CPU a second", f"{idle:.0f} ms idle, {waiting:.0f} ms with {WAITING:,} jobs waiting")
        yield Target("  against idle", waiting / idle, at_most=2)
        median, worst = resumptions(worker)
        yield figure("from an event to its job", f"median {median:.0f} ms")
        yield Target("  at worst, ms", worst, at_most=100)
