"""One worker sends 128 at a time to a 100 ms upstream, against Celery with requests on 128 threads."""

import importlib
import statistics
import time
from functools import partial

from benchmarks import backlogs, servers
from benchmarks.measuring import Target, cpu_seconds, figure, medians
from benchmarks.upstream import LATENCY, SlowUpstream
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

BACKLOG = 3400  # Three rounds make over 10,000 paths.
THREADS = 128
EDGE = 2 * THREADS  # Arrivals that are left out at each end, while the threads start and run dry.
CONFIGURATION = """
    [upstreams.shop]
    url = "{url}"
    relay = {{ delivery = {{ concurrency = {threads} }} }}
"""
PEER = f"""
    import os
    import requests
    from celery import Celery

    app = Celery("peer", broker=os.environ["REDIS_URL"], set_as_current=False)
    app.conf.task_ignore_result = True
    session = requests.Session()
    session.trust_env = False
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize={THREADS}))

    @app.task(name="send", shared=False)
    def send(url, body):
        session.post(url, json=body, timeout=10).raise_for_status()
"""
# With the default of 4, Celery's thread pool often waits for messages. 0 lifts the limit.
PREFETCH = {"Celery, default prefetch": 4, "Celery, unlimited prefetch": 0}
POSTS, PUTS = "Seawall", "Seawall, PUTs to a path each"
QUIET = {"SEAWALL_LOG_LEVEL": "warning"}  # The peers log no line for a call either.


class Contender:
    """Its worker is frozen between its turns, and while its backlog is stored."""

    def __init__(self, worker, store, arrivals, servers):
        self._worker, self._store, self._arrivals, self._servers = worker, store, arrivals, servers
        self.worker_costs, self.server_costs = [], []
        self._drain(2 * THREADS)

    def sent_a_second(self):
        arrivals, worker, servers = self._drain(BACKLOG)
        self.worker_costs.append(1000 * worker / BACKLOG)
        self.server_costs.append(1000 * servers / BACKLOG)
        return (BACKLOG - 2 * EDGE) / (arrivals[-EDGE] - arrivals[EDGE])

    def _drain(self, count):
        earlier = len(self._arrivals())
        self._store(count)
        worker, servers = cpu_seconds(self._worker), cpu_seconds(*self._servers)
        self._worker.thaw()
        eventually(lambda: len(self._arrivals()) >= earlier + count, timeout=120, every=0.5)
        time.sleep(0.5)  # For the last outcomes to be written.
        self._worker.freeze()
        return (
            self._arrivals()[earlier:],
            cpu_seconds(self._worker) - worker,
            cpu_seconds(*self._servers) - servers,
        )


def contenders(site, postgres, upstream):
    send, shared = importlib.import_module("bench.peer").send, [postgres.process, site.redis.process]

    def celery(prefetch):
        queue = f"prefetch{prefetch}"
        options = ["--pool=threads", f"--concurrency={THREADS}", f"--prefetch-multiplier={prefetch}"]
        options += ["--without-mingle", "--without-gossip", f"--queues={queue}", f"--hostname={queue}@%h"]
        command = ["-m", "celery", "-A", "bench.peer", "worker", *options]
        worker = site.start("worker", *command, env={"DJANGO_SETTINGS_MODULE": ""})

        def store(count):
            for _ in range(count):
                send.apply_async([f"{upstream.url}/{queue}", backlogs.KILOBYTE], queue=queue)

        return Contender(worker, store, lambda: upstream.arrivals(f"/{queue}"), shared)

    worker = site.worker("--loglevel=WARNING", "--without-gossip", wait=False, env=QUIET)

    def ours(path, **options):
        store = partial(backlogs.fill, "shop", path=path, **options)
        return Contender(worker, store, lambda: upstream.arrivals(path), shared)

    seawall = {POSTS: ours("/orders"), PUTS: ours("/items", each_path=True)}
    return seawall | {name: celery(prefetch) for name, prefetch in PREFETCH.items()}


def run():
    with (
        PostgresServer("fsync=on") as postgres,
        servers.site_with({"peer.py": PEER}, postgres.create_database()) as site,
    ):
        upstream = SlowUpstream(site)
        site.configure(CONFIGURATION.format(url=upstream.url, threads=THREADS))
        servers.enter(site)
        racing = contenders(site, postgres, upstream)
        rates = medians({name: each.sent_a_second for name, each in racing.items()}, rounds=3)
    yield figure("the most that 128 at a time allows", f"{THREADS / LATENCY:,.0f} a second")
    for name, each in racing.items():
        worker, shared = statistics.median(each.worker_costs), statistics.median(each.server_costs)
        costs = f"{worker:.2f} ms in the worker, {shared:.2f} ms in Redis and PostgreSQL"
        busy = rates[name] * LATENCY / THREADS
        yield figure(name, f"{rates[name]:,.0f} a second; slots busy {busy:.0%}; CPU for each {costs}")
    yield Target("PUTs against POSTs", rates[PUTS] / rates[POSTS], at_least=0.7)
    yield Target("against the faster Celery", rates[POSTS] / max(map(rates.get, PREFETCH)), at_least=1.5)
