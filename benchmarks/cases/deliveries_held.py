"""What 100,000 deliveries that may not be sent cost a worker, and another upstream, on PostgreSQL."""

import time

import requests

from benchmarks import backlogs, servers
from benchmarks.measuring import Target, cpu_seconds, figure
from benchmarks.upstream import SlowUpstream
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

BACKLOG = 100_000
WINDOW = 10  # Two of the worker's sweeps.
PROBES = 10
CONFIGURATION = """
    [upstreams]
    paused = {{ url = "{url}", relay = {{}} }}
    limited = {{ url = "{url}", relay = {{ delivery = {{ rate = "10/m" }} }} }}
    refused = {{ url = "{url}", relay = {{}} }}
    failing = {{ url = "{url}", relay = {{}} }}
    healthy = {{ url = "{url}", relay = {{ callers = ["storefront"] }} }}
"""
# The upstream, the path, and how many calls it takes to spend the rate or to slow an outage's probes.
HELD = {
    "paused": ("paused", "/paused", 0),
    "rate-limited": ("limited", "/limited", 10),
    "behind an open circuit": ("refused", "/refused", 0),
    "in an outage": ("failing", "/down", 8),
}


def run():
    with (
        PostgresServer("fsync=on") as postgres,
        servers.site_with({}, postgres.create_database()) as site,
        requests.Session() as caller,
    ):

        def milliseconds_to_arrive():
            """From the start of the caller's request."""
            earlier, asked = len(upstream.arrivals("/orders")), time.time()
            caller.post(f"{web.url}/relay/healthy/orders", "x", timeout=30).raise_for_status()
            [arrived] = eventually(lambda: upstream.arrivals("/orders")[earlier:], timeout=30, every=0.15)
            return 1000 * (arrived - asked)

        def worker_load(what):
            time.sleep(1)  # For the calls in flight to end.
            before = cpu_seconds(worker), cpu_seconds(postgres.process)
            time.sleep(WINDOW)
            ours, database = cpu_seconds(worker) - before[0], cpu_seconds(postgres.process) - before[1]
            yield figure(
                what, f"the worker {ours / WINDOW:.1%} of a core, PostgreSQL {database / WINDOW:.1%}"
            )
            return ours

        def held(what, name, path, calls):
            backlogs.fill(name, BACKLOG, path, body="x")
            eventually(lambda: len(upstream.arrivals(path)) >= calls, timeout=60, every=0.2)
            busy = yield from worker_load(what)
            yield Target(f"{what}, the worker's CPU against idle", busy / idle, at_most=2)
            slowest = max(milliseconds_to_arrive() for _ in range(PROBES))
            yield Target(f"{what}, ms for another upstream's slowest delivery", slowest, at_most=250)

        upstream = SlowUpstream(site)
        site.configure(CONFIGURATION.format(url=upstream.url))
        caller.trust_env = False
        caller.headers["Authorization"] = f"Bearer {site.run('token', 'create', 'storefront').stdout.strip()}"
        site.run("deliveries", "pause", "paused")
        site.run("upstreams", "open", "refused")
        worker, web = site.worker("--task-events", concurrency=8), site.web("--no-access-log")
        servers.enter(site)
        milliseconds_to_arrive()
        idle = yield from worker_load("idle")
        for what, how in HELD.items():  # Each backlog stays, so the last is measured beside the others.
            yield from held(what, *how)
