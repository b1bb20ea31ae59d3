"""Claim, sweep and the admin's list over a million finished and 100,000 waiting jobs, against a tenth."""

import importlib
import time

from benchmarks import servers
from benchmarks.measuring import Target, figure, medians
from tests.support.servers import PostgresServer

# Waiting jobs. Ten times as many are finished. PostgreSQL has no statistics of the last table.
SIZES = {"a tenth": 10_000, "full": 100_000, "full, not analysed": 100_000}
CLAIMS = 200

TASKS = """
from jobs import job

@job(name="bench.empty")
def empty() -> None: ...
"""


def fill(waiting, analysed):
    from django.db import connection

    from jobs.models import Job

    sample = importlib.import_module("bench.tasks").empty.enqueue()
    age = f"now() - ({11 * waiting} - n) * interval '0.1 s'"
    finished = f"n <= {10 * waiting}"
    milliseconds = f"(extract(epoch FROM {age}) * 1000)::bigint"
    changes = {
        "id": f"(lpad(to_hex({milliseconds}), 12, '0') || left(md5(n::text), 20))::uuid",
        "state": f"CASE WHEN {finished} THEN 'succeeded' WHEN n % 2 = 0 THEN 'queued' ELSE 'scheduled' END",
        "finished_at": f"CASE WHEN {finished} THEN {age} END",
        "run_at": f"CASE WHEN {finished} OR n % 2 = 0 THEN {age} ELSE now() + interval '1 day' END",
        "created_at": age,
        "queued_at": age,
    }
    columns = [field.column for field in Job._meta.concrete_fields]
    quoted, table = [f'"{column}"' for column in columns], Job._meta.db_table
    values = ", ".join(map(changes.get, columns, quoted))
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({', '.join(quoted)}) SELECT {values} "
            f"FROM {table}, generate_series(1, {11 * waiting}) AS n WHERE id = '{sample.id}'"
        )
        if analysed:
            cursor.execute(f"VACUUM ANALYZE {table}")


def costs(url):
    """Measures, in milliseconds."""
    from django.contrib.auth.models import User
    from django.test import Client

    from jobs.execution import attempt_runner
    from jobs.execution.fetcher import Fetcher
    from jobs.maintenance import queueing, releasing, rescue
    from jobs.sql.leases import ExpiredLeases

    client = Client(headers={"Host": "localhost"})
    client.force_login(User.objects.create(username="operator", is_staff=True, is_superuser=True))
    fetcher, leases = Fetcher("bench", "default"), ExpiredLeases()

    def claim():
        assert attempt_runner.run(fetcher.next(), fetcher)

    def sweep():
        queueing.waiting_priorities(["default"])
        assert not rescue.sweep(leases) + releasing.release_ready() + queueing.queue_due_jobs()

    def lists():
        for query in ("", "state=queued", "state=succeeded", "state=failed", "name=bench.empty"):
            assert client.get(f"/admin/seawall_jobs/job/?{query}").status_code == 200

    def timed(work, times):
        def measure():
            servers.use_database(url)
            work()
            started = time.perf_counter()
            for _ in range(times):
                work()
            return 1000 * (time.perf_counter() - started) / times

        return measure

    return {
        "claim and finish": timed(claim, CLAIMS),
        "sweep": timed(sweep, 20),
        "five admin lists": timed(lists, 2),
    }


def run():
    with (
        PostgresServer("autovacuum=off") as postgres,
        servers.site_with({"tasks.py": TASKS}, postgres.create_database()) as site,
    ):
        urls = {size: postgres.create_database(template=site.database_url) for size in SIZES}
        servers.enter(site)
        measures = {}
        for size, url in urls.items():
            servers.use_database(url)
            fill(SIZES[size], analysed="not" not in size)
            measures |= {(what, size): measure for what, measure in costs(url).items()}
        took = medians(measures, rounds=5)
    for what in dict.fromkeys(what for what, _ in took):
        yield figure(what, ", ".join(f"{size} {took[what, size]:.2f} ms" for size in SIZES))
        for size in list(SIZES)[1:]:
            yield Target(
                f"{what}, {size} against a tenth", took[what, size] / took[what, "a tenth"], at_most=2
            )
