"""Empty jobs through two worker processes on PostgreSQL, against Celery, Procrastinate and PgQueuer."""

import importlib
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import psycopg
from pgqueuer.db import SyncPsycopgDriver
from pgqueuer.queries import SyncQueries

from benchmarks import servers
from benchmarks.measuring import Target, figure, medians
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

BACKLOG = 3000
LONE_JOBS = 60
PLAIN, RESULTS = "Celery", "Celery with django-celery-results"
EVENTS = ", with task events"
PEER_ENV = {"DJANGO_SETTINGS_MODULE": "bench.peer_settings", "CELERY_SKIP_CHECKS": "1"}

FILES = {
    "work.py": """
        import os, time

        def note_start():
            file = os.open("starts", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.write(file, b"%.6f\\n" % time.time())
            os.close(file)
    """,
    "tasks.py": """
        from bench.work import note_start
        from jobs import job

        @job(name="bench.empty")
        def empty() -> None:
            note_start()
    """,
    "peers.py": """
        import os
        import procrastinate
        import psycopg
        from pgqueuer import PgQueuer
        from celery import Celery
        from bench.work import note_start

        def celery_app(name, **options):
            app = Celery(name, broker=os.environ["REDIS_URL"], set_as_current=False)
            app.conf.update(task_default_queue=name, CELERY_DB_REUSE_MAX=1000, **options)
            return app, app.task(name="empty", shared=False)(note_start)

        plain, plain_task = celery_app("plain", task_ignore_result=True)
        watched, watched_task = celery_app("watched", task_ignore_result=True)
        results, results_task = celery_app("results", result_backend="django-db", result_extended=True)

        url = os.environ["DATABASE_URL"]
        queue = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url, max_size=8))
        deferring = procrastinate.App(connector=procrastinate.SyncPsycopgConnector(conninfo=url))

        @queue.task(name="empty")
        async def procrastinate_task():
            note_start()

        async def pgqueuer():
            async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
                app = PgQueuer.from_psycopg_connection(connection)

                @app.entrypoint("empty")
                async def empty(job):
                    note_start()

                await app.run()
    """,
    "settings.py": """
        from project.settings import *
        INSTALLED_APPS += ["django_celery_results"]
    """,
    # With Seawall's apps installed, the peers' workers would also run its signal handlers and maintenance.
    "peer_settings.py": """
        from project.settings import *
        INSTALLED_APPS, MIDDLEWARE = ["django_celery_results"], []
    """,
}


@dataclass
class Contender:
    """Its workers are frozen between its turns, so that their polling costs the others nothing."""

    enqueue: object
    workers: list

    def __post_init__(self):
        self.enqueue_times = []
        self._starts(lambda: self.enqueue(), 1)

    def jobs_a_second(self):
        started = time.perf_counter()
        for _ in range(BACKLOG):
            self.enqueue()
        self.enqueue_times.append((time.perf_counter() - started) / BACKLOG)
        starts = self._starts(lambda: None, BACKLOG)
        return (BACKLOG - 1) / (starts[-1] - starts[0])

    def milliseconds_to_start(self):
        asked = []

        def one_by_one():
            time.sleep(0.5)
            for _ in range(LONE_JOBS):
                asked.append(time.time())
                self.enqueue()
                time.sleep(0.025)

        starts = self._starts(one_by_one, LONE_JOBS)
        return 1000 * statistics.median(start - ask for ask, start in zip(asked, starts, strict=True))

    def _starts(self, meanwhile, count):
        file = Path("starts")
        file.write_text("")
        for worker in self.workers:
            worker.thaw()
        meanwhile()
        eventually(lambda: file.read_text().count("\n") >= count, timeout=60, every=0.2)
        time.sleep(0.2)  # For the last outcome to be written.
        for worker in self.workers:
            worker.freeze()
        return sorted(map(float, file.read_text().split()))


def contenders(site):
    tasks, peers = map(importlib.import_module, ["bench.tasks", "bench.peers"])

    def celery(app, *more):
        name = f"--hostname=worker{len(site.processes)}@%h"
        options = ["--concurrency=2", "--without-mingle", "--without-gossip", name, *more]
        env = {} if app == "project" else PEER_ENV
        return [site.start("worker", "-m", "celery", "-A", app, "worker", *options, env=env)]

    pgqueuer = ["-m", "pgqueuer", f"--pg-dsn={site.database_url}"]
    assert site.start("schema", *pgqueuer, "install").wait() == 0
    run_pgqueuer = "import uvloop, bench.peers; uvloop.run(bench.peers.pgqueuer())"
    queries = SyncQueries(SyncPsycopgDriver(psycopg.connect(site.database_url, autocommit=True)))
    procrastinate = ["-m", "procrastinate", "--app=bench.peers.queue", "--log-level=warning"]
    assert site.start("schema", *procrastinate, "schema", "--apply").wait() == 0
    return {
        "Seawall": Contender(tasks.empty.enqueue, celery("project")),
        PLAIN: Contender(peers.plain_task.delay, celery("bench.peers.plain")),
        f"Seawall{EVENTS}": Contender(
            tasks.empty.using(queue="own").enqueue, celery("project", "--task-events", "--queues=own")
        ),
        f"{PLAIN}{EVENTS}": Contender(
            peers.watched_task.delay, celery("bench.peers.watched", "--task-events")
        ),
        RESULTS: Contender(peers.results_task.delay, celery("bench.peers.results")),
        "Procrastinate": Contender(
            peers.deferring.open().configure_task("empty").defer,
            [site.start("worker", *procrastinate, "worker", "--concurrency=4") for _ in range(2)],
        ),
        "PgQueuer": Contender(
            lambda: queries.enqueue("empty", None),
            [site.start("worker", "-c", run_pgqueuer) for _ in range(2)],
        ),
    }


def run():
    with PostgresServer("fsync=on") as postgres, servers.site_with(FILES, postgres.create_database()) as site:
        site.env["DJANGO_SETTINGS_MODULE"] = "bench.settings"
        site.env["PYTHONPATH"] += f":{site.folder}"
        site.run("migrate")
        servers.enter(site, "bench.settings")
        racing = contenders(site)
        rates = medians({name: each.jobs_a_second for name, each in racing.items()}, rounds=3)
        waits = medians({name: each.milliseconds_to_start for name, each in racing.items()}, rounds=3)
    for name, each in racing.items():
        enqueue = 1000 * statistics.median(each.enqueue_times)
        yield figure(
            name, f"{rates[name]:,.0f} a second; enqueue {enqueue:.2f} ms; to start {waits[name]:.2f} ms"
        )
    ours = rates["Seawall"]
    yield Target("against plain Celery", ours / rates[PLAIN], at_least=1)
    yield Target(
        f"against plain Celery{EVENTS}", rates[f"Seawall{EVENTS}"] / rates[PLAIN + EVENTS], at_least=1
    )
    yield Target("against django-celery-results", ours / rates[RESULTS], at_least=1)
    yield Target("against Procrastinate", ours / rates["Procrastinate"], at_least=1)
    yield figure("against PgQueuer", f"{ours / rates['PgQueuer']:.2f}")
    yield Target("enqueue to start, against plain Celery", waits["Seawall"] / waits[PLAIN], at_most=3)
