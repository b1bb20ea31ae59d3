"""Goodput under open-loop load beyond capacity, from clients that wait 2 s, with no decorator.

It also draws docs/images/goodput.svg.
"""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg
import requests

from benchmarks import reports, servers
from benchmarks.measuring import Target, figure
from benchmarks.upstream import BUSY_CAPACITY, SlowUpstream
from tests.support.open_loop import Stream, between, offer, served
from tests.support.servers import CHECKOUT, PostgresServer

LOADS = (0.5, 1.5, 3, 10)  # As multiples of capacity.
THREADS = 28
OURS = "Seawall"
SERVERS = {
    OURS: servers.uvicorn,
    "Django on gunicorn": lambda site: servers.gunicorn(site, "stock_wsgi", "--threads", THREADS),
    "Django on uvicorn": lambda site: servers.uvicorn(site, "stock_asgi"),
}
BEFORE, MEASURED, RECOVERY, AFTER = 3, 10, 10, 4  # Seconds.
CALM = 0.25  # The load before and after a surge.
BYSTANDERS = 10  # A second.
URLS = """
import os
import requests
from django.db import connection
from django.http import JsonResponse
from django.urls import path

session = requests.Session()
session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=1000))

def query(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return JsonResponse(cursor.fetchall(), safe=False)

def partner(request, number):
    return JsonResponse(session.get(f"{os.environ['PARTNER']}/busy?{number}", timeout=10).json())

urlpatterns = [
    path("cheap", lambda request: query("SELECT 1")),
    path("report", lambda request: query(%r)),
    path("wait", lambda request: query("SELECT pg_sleep(1)::text")),
    path("partner/<int:number>", partner),
]
"""


@dataclass
class Workload:
    title: str
    path: str
    capacity: float  # Requests a second.
    at_least: float
    settles_in: float = 15  # Seconds of the surge before goodput is measured.
    relay_path: str | None = None


@dataclass
class Outcome:
    goodput: float  # As a share of capacity.
    bystanders_served: float
    bystanders_p95: float
    served_after: float | None  # The share served once the surge has been over for `RECOVERY`.


class Bench:
    def __init__(self, site, database, url, report):
        self._site, self._database = site, database
        self._headers = {"Authorization": f"Bearer {site.run('token', 'create', 'ana').stdout.strip()}"}
        self.workloads = [
            Workload("A view that keeps PostgreSQL busy", "bench/report", _capacity(url, report), 0.65),
            Workload("A view that waits for 1 s", "bench/wait", THREADS, 0.7),
            # The partner first works off the calls that were abandoned before any client had given up.
            Workload("A partner's API", "bench/partner/{}", BUSY_CAPACITY, 0.7, 30, "relay/partner/busy?{}"),
        ]

    def surge(self, workload, server, load):
        """Every surge meets new processes, which have had three calm seconds."""
        site, is_ours = self._site, server == OURS
        running = len(site.processes)
        site.env["PARTNER"] = partner = SlowUpstream(site).url
        site.configure(f'upstreams.partner = {{ url = "{partner}", relay.callers = ["ana"] }}')
        base = SERVERS[server](site)
        requests.get(f"{base}/bench/cheap", timeout=30).raise_for_status()
        lasts, calm = MEASURED + (workload.settles_in if load > 1 else 0), CALM * workload.capacity
        phases = [(BEFORE, calm), (lasts, load * workload.capacity)]
        phases += [(RECOVERY + AFTER, calm)] * (is_ours and load > 1)
        visits, others = offer(
            Stream(f"{base}/{(is_ours and workload.relay_path) or workload.path}", phases),
            Stream(f"{base}/bench/cheap", [(BEFORE + lasts, BYSTANDERS)]),
            headers=self._headers,
        )
        for process in site.processes[running:]:
            process.kill()
        self._database.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        end = BEFORE + lasts
        others, after = between(others, BEFORE, end), between(visits, end + RECOVERY, end + RECOVERY + AFTER)
        # They are counted by when they were answered, so the work of the calm after the surge is not.
        answered = [visit for visit in served(visits) if end - MEASURED <= visit.began + visit.took < end]
        return Outcome(
            len(answered) / MEASURED / workload.capacity,
            len(served(others)) / len(others),
            statistics.quantiles([visit.took for visit in others], n=20)[-1],
            len(served(after)) / len(after) if after else None,
        )


def _capacity(url, report):
    """Reports a second, with one running on each core and nothing else."""

    def run(_):
        with psycopg.connect(url, autocommit=True) as database:
            for _ in range(8):
                database.execute(report)

    started = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(run, range(os.cpu_count())))
    return 8 * os.cpu_count() / (time.perf_counter() - started)


@contextmanager
def bench():
    with (
        PostgresServer() as server,
        psycopg.connect(url := server.create_database(), autocommit=True) as database,
    ):
        report = reports.SQL.format(work=reports.seed(database)[0])
        with servers.site_with({"urls.py": URLS % report}, url) as site:
            yield Bench(site, database, url, report)


def draw(workloads, seen):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "goodput", "font.size": 10})
    picture, plots = pyplot.subplots(1, len(workloads), figsize=(10, 3.2), sharey=True, layout="constrained")
    for plot, workload in zip(plots, workloads, strict=True):
        for server, style in zip(SERVERS, ("o-", "s--", "^:"), strict=True):
            plot.plot(
                LOADS,
                [100 * seen[workload.title, server, load].goodput for load in LOADS],
                style,
                label=server,
            )
        plot.set(title=workload.title, xscale="log", xlabel="Offered load, in multiples of capacity")
        plot.set_xticks(LOADS, [f"{load:g}" for load in LOADS])
        plot.minorticks_off()
        plot.grid(alpha=0.3)
    plots[0].set_ylabel("Answered within 2 s, % of capacity")
    picture.legend(*plots[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    picture.savefig(CHECKOUT / "docs/images/goodput.svg", metadata={"Date": None, "Creator": None})


def run():
    seen = {}
    with bench() as running:
        for workload in running.workloads:
            yield figure(workload.title, f"its capacity is {workload.capacity:.1f} a second")
            for load in LOADS:
                for server in SERVERS:
                    it = seen[workload.title, server, load] = running.surge(workload, server, load)
                    bystanders = (
                        f"{it.bystanders_served:.0%} of bystanders, p95 {it.bystanders_p95 * 1000:.0f} ms"
                    )
                    yield figure(f"  {load:g} times, {server}", f"{it.goodput:.0%} of capacity; {bystanders}")
            ours = [seen[workload.title, OURS, load] for load in LOADS if load > 1]
            yield Target("least goodput", min(it.goodput for it in ours), at_least=workload.at_least)
            yield Target("bystanders served", min(it.bystanders_served for it in ours), at_least=0.99)
            yield Target("bystanders' p95, ms", 1000 * max(it.bystanders_p95 for it in ours), at_most=250)
            yield Target("served 10 s after the surge", min(it.served_after for it in ours), at_least=0.99)
    draw(running.workloads, seen)
