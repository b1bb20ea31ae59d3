"""12 users refresh a 0.5 s report after 0.8 to 1.9 s, while a bystander reads a cheap page."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import requests

from benchmarks import reports, servers
from benchmarks.measuring import Target, figure
from tests.support.servers import PostgresServer

USERS = 12
STORM_LASTS = 20
BYSTANDER_WAITS = 2
TARGETED = "Seawall, no decorator"
URLS = """
import os
from django.db import connection
from django.http import JsonResponse
from django.urls import path
from inbound import concurrency_limit, deadline

def query(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return JsonResponse(cursor.fetchall(), safe=False)

def report(request):
    return query(%r.format(work=int(request.GET["work"])))

urlpatterns = [
    path("cheap", lambda request: query("SELECT 1")),
    path("plain", report),
    path("fitted", deadline(15)(concurrency_limit(permits=os.cpu_count(), queue=os.cpu_count())(report))),
    path("protected", deadline(15)(concurrency_limit(permits=4, queue=8)(report))),
]
"""


def running_reports(database):
    return database.execute(f"SELECT count(*) FROM {reports.RUNNING}").fetchone()[0]


def storm(base, view, work, database):
    until, over = time.monotonic() + STORM_LASTS, threading.Event()

    def user(number):
        patience = 0.8 + 1.1 * number / (USERS - 1)
        while (started := time.monotonic()) < until:
            try:
                if requests.get(f"{base}/bench/{view}?work={work}", timeout=patience).ok:
                    return True
            except requests.RequestException:
                pass
            time.sleep(max(0, started + patience - time.monotonic()))  # A refusal does not make them quicker.
        return False

    def bystander():
        answered = []
        while not over.wait(0.2):
            try:
                answered.append(requests.get(f"{base}/bench/cheap", timeout=BYSTANDER_WAITS).ok)
            except requests.RequestException:
                answered.append(False)
        return answered

    with ThreadPoolExecutor(USERS + 1) as pool:
        watching = pool.submit(bystander)
        served = sum(pool.map(user, range(USERS)))
        time.sleep(0.1)
        orphans = running_reports(database)
        over.set()
    return served, orphans, watching.result().count(False), len(watching.result())


def run():
    seen = {}
    with (
        PostgresServer() as server,
        psycopg.connect(url := server.create_database(), autocommit=True) as database,
    ):
        work, took = reports.seed(database)
        with servers.site_with({"urls.py": URLS % reports.SQL}, url) as site:
            starts = {
                "Seawall, 4 permits and 8 places": lambda: (servers.uvicorn(site), "protected"),
                "Seawall, a permit and a place for each core": lambda: (servers.uvicorn(site), "fitted"),
                TARGETED: lambda: (servers.uvicorn(site), "plain"),
                "stock, gunicorn with 32 threads": lambda: (
                    servers.gunicorn(site, "stock_wsgi", "--threads", 32),
                    "plain",
                ),
                "stock, uvicorn": lambda: (servers.uvicorn(site, "stock_asgi"), "plain"),
            }
            for name, start in starts.items():
                seen[name] = storm(*start(), work, database)
                site.processes[-1].kill()
                database.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM {reports.RUNNING}")
    yield figure("the report alone", f"{took:.2f} s")
    for name, (served, orphans, failed, asked) in seen.items():
        yield figure(
            name, f"{served} served, {orphans} orphan queries, {failed} of {asked} bystander requests failed"
        )
    yield Target("users served", seen[TARGETED][0], at_least=USERS)
    yield Target("orphan queries", seen[TARGETED][1], at_most=0)
    yield Target("bystander requests that failed", seen[TARGETED][2], at_most=0)
