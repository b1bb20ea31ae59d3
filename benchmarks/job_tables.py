"""Fills the job table, and watches a worker on it. Call these in a process of a site on PostgreSQL."""

import time
from pathlib import Path

from benchmarks.measuring import cpu_seconds


def copy(sample, count, **changes):
    """Copy a job's row. `changes` has the SQL for the columns that differ, in which `n` counts the copies."""
    from django.db import connection

    changes["id"] = f"('{sample.id.hex[:24]}' || lpad(to_hex(n), 8, '0'))::uuid"
    columns = [field.column for field in sample._meta.concrete_fields]
    quoted, table = [f'"{column}"' for column in columns], sample._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({', '.join(quoted)}) "
            f"SELECT {', '.join(map(changes.get, columns, quoted))} "
            f"FROM {table}, generate_series(1, {count}) AS n WHERE id = '{sample.id}'"
        )
        cursor.execute(f"VACUUM ANALYZE {table}")


def empty_table():
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute("TRUNCATE seawall_jobs_job CASCADE")
    Path("starts").write_text("")


def noted(what):
    lines = (line.split() for line in Path("starts").read_text().split("\n")[:-1])
    return sorted(float(at) for name, at in lines if name == what)


def idle_cpu(worker):
    """Milliseconds of the worker's and PostgreSQL's CPU in a second."""
    worker.thaw()
    time.sleep(2)
    before = cpu_seconds(*worker.measured)
    time.sleep(10)
    used = cpu_seconds(*worker.measured) - before
    worker.stop_when_idle()
    return 100 * used


class Worker:
    """It is frozen between its turns, at a moment when it holds no lock."""

    def __init__(self, site, postgres):
        self._process = site.worker("--without-gossip", "--loglevel=WARNING", wait=False)
        self.measured = self._process, postgres.process
        self.thaw, self.freeze = self._process.thaw, self.stop_when_idle
        self.kill = self._process.kill

    def stop_when_idle(self):
        from django.db import connection

        busy = "SELECT count(*) FROM pg_stat_activity WHERE xact_start IS NOT NULL AND usename <> ''"
        for _ in range(100):
            time.sleep(0.2)
            self._process.freeze()
            time.sleep(0.05)
            with connection.cursor() as cursor:
                cursor.execute(busy)
                if cursor.fetchone()[0] == 1:
                    return
            self.thaw()
