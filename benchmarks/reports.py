"""A report that keeps one of PostgreSQL's cores busy for half a second."""

import time

TAKES = 0.5
SQL = (
    "SELECT client, sum(length(md5(repeat(note, {work})))) FROM contract GROUP BY 1 ORDER BY 2 DESC LIMIT 10"
)
RUNNING = "pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT client,%'"


def seed(database):
    """Returns the amount of work that makes the report take its time on this machine, and that time."""
    database.execute("ALTER SYSTEM SET max_parallel_workers_per_gather = 0")
    database.execute("SELECT pg_reload_conf()")
    database.execute(
        "CREATE TABLE contract AS "
        "SELECT n % 500 AS client, md5(n::text) AS note FROM generate_series(1, 200000) n"
    )
    database.execute("VACUUM ANALYZE contract")
    work = 10
    for _ in range(6):
        started = time.perf_counter()
        database.execute(SQL.format(work=work))
        took = time.perf_counter() - started
        work, measured = max(1, round(work * TAKES / took)), (work, took)
    return measured
