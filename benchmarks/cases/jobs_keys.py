"""Fair, ordered and debounced jobs on PostgreSQL with fsync, against jobs without those options."""

import importlib
import statistics
import time
from pathlib import Path

from benchmarks import servers
from benchmarks.job_tables import Worker, copy, empty_table, idle_cpu, noted
from benchmarks.measuring import Target, figure, medians
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

FLOOD, MILLION, KEYS = 100_000, 1_000_000, 10_000
BACKLOG, ORDER_KEYS = 4000, 1000
TASKS = """
import os, time
from jobs import job

def note(what):
    file = os.open("starts", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, f"{what} {time.time():.6f}\\n".encode())
    os.close(file)

@job(name="bench.empty")
def empty(key: int = 0) -> None:
    note("start")

@job(name="bench.ordered", order_key="{key}")
def ordered(key: int) -> None:
    note("start")

@job(name="bench.debounced", debounce="1d")
def debounced(key: int) -> None: ...

@job(name="bench.tenant", fair_key="{tenant}")
def of_tenant(tenant: str) -> None:
    note(tenant)
    time.sleep(0.2)
    note("free")
"""


def behind_a_flood(tasks, worker):
    """Milliseconds from when a process next came free until another tenant's job started."""
    copy(tasks.of_tenant.enqueue("flood"), FLOOD)
    worker.thaw()
    eventually(lambda: len(noted("flood")) > 4, 60)
    waits = []
    for number in range(20):
        tasks.of_tenant.enqueue(tenant := f"{'az'[number % 2]}{number}")
        stored = time.time()
        [started] = eventually(lambda tenant=tenant: noted(tenant), 60)
        waits.append(started - min([at for at in noted("free") if stored < at < started], default=stored))
    worker.freeze()
    return 1000 * statistics.median(waits), 1000 * max(waits)


def rate(function, keys, worker):
    def measure():
        empty_table()
        function.enqueue_many(keys)
        worker.thaw()
        eventually(lambda: Path("starts").read_text().count("\n") >= len(keys), 120, every=0.2)
        worker.stop_when_idle()
        starts = noted("start")
        return (len(starts) - 1) / (starts[-1] - starts[0])

    return measure


def claim_cost(url):
    from jobs.execution import attempt_runner
    from jobs.execution.fetcher import Fetcher

    def measure():
        servers.use_database(url)
        fetcher = Fetcher("bench", "default")
        attempt_runner.run(fetcher.next(), fetcher)
        started = time.perf_counter()
        for _ in range(500):
            assert attempt_runner.run(fetcher.next(), fetcher)
        return 2 * (time.perf_counter() - started)

    return measure


def run():
    with (
        PostgresServer("fsync=on", "autovacuum=off") as postgres,
        servers.site_with({"tasks.py": TASKS}, postgres.create_database()) as site,
    ):
        urls = {count: postgres.create_database(template=site.database_url) for count in (1, KEYS)}
        servers.enter(site)
        tasks, worker = importlib.import_module("bench.tasks"), Worker(site, postgres)
        empty_table()
        tasks.empty.enqueue()
        eventually(lambda: noted("start"), 60)
        worker.freeze()

        in_turn = [n % ORDER_KEYS for n in range(BACKLOG)]
        racing = {
            "no key": rate(tasks.empty, in_turn, worker),
            "ordered, the keys mixed": rate(tasks.ordered, in_turn, worker),
            "ordered, each key's jobs together": rate(tasks.ordered, sorted(in_turn), worker),
        }
        rates = medians(racing, rounds=3)
        for name, value in rates.items():
            yield figure(name, f"{value:,.0f} a second")
            if name != "no key":
                yield Target("  against no key", value / rates["no key"], at_least=0.5)

        empty_table()
        idle = idle_cpu(worker)
        head = tasks.ordered.enqueue(0)
        type(head).objects.update(state="failed", holds_others=True)
        copy(head, FLOOD, state="'waiting'", place="n", holds_others="FALSE")
        copy(tasks.debounced.enqueue(0), FLOOD, line="line || n")
        held = idle_cpu(worker)
        yield figure(
            "CPU a second", f"{idle:.0f} ms idle, {held:.0f} ms with {FLOOD:,} held and as many debounced"
        )
        yield Target("  against idle", held / idle, at_most=1.5)

        empty_table()
        median, worst = behind_a_flood(tasks, worker)
        yield figure(f"behind {FLOOD:,} jobs, from a free process to the start", f"median {median:.0f} ms")
        yield Target("  at worst, ms", worst, at_most=100)
        worker.kill()

        for count, url in urls.items():
            servers.use_database(url)
            copy(tasks.empty.enqueue(), MILLION, fair_key=f"'tenant:' || n % {count}")
        costs = medians({count: claim_cost(url) for count, url in urls.items()}, rounds=7)
    yield figure(
        "a claim among a million", f"{costs[1]:.2f} ms with one key, {costs[KEYS]:.2f} ms with {KEYS:,}"
    )
    yield Target("  against one key", costs[KEYS] / costs[1], at_most=1.5)
