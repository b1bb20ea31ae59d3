"""What a sender costs with 2,000 upstreams against one, idle and for each delivery, on PostgreSQL."""

import time
from contextlib import ExitStack

from benchmarks import servers
from benchmarks.measuring import Target, cpu_seconds, figure, medians
from benchmarks.upstream import SlowUpstream
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

MANY = 2000
BACKLOG = 1000
IDLE_WINDOW = 5  # One of the worker's sweeps.
# Each call is answered at once, and four go at a time, so a step has few deliveries to share its cost.
UPSTREAM = '[upstreams.u{number}]\nurl = "{url}"\nrelay = {{}}\n'
STORE = """
    from django.db import transaction
    from relay import deliver

    with transaction.atomic():
        for number in range({count}):
            deliver(f"u{{number % {among}}}", "POST", "/now")
"""


class Deployment:
    def __init__(self, site, postgres, count):
        self._site, self._upstream = site, SlowUpstream(site)
        site.configure("".join(UPSTREAM.format(number=n, url=self._upstream.url) for n in range(count)))
        quiet = {"SEAWALL_LOG_LEVEL": "warning"}
        self._measured = (
            site.worker("--loglevel=WARNING", "--without-gossip", wait=False, env=quiet),
            postgres.process,
        )
        self.per_delivery(among=count, count=count)  # So every upstream has been called once.

    def idle(self):
        before = cpu_seconds(*self._measured)
        time.sleep(IDLE_WINDOW)
        return (cpu_seconds(*self._measured) - before) / IDLE_WINDOW

    def per_delivery(self, among=1, count=BACKLOG):
        worker, arrivals = self._measured[0], self._upstream.arrivals
        earlier = len(arrivals("/now"))
        worker.freeze()
        self._site.python(STORE.format(count=count, among=among))
        before = cpu_seconds(*self._measured)
        worker.thaw()
        eventually(lambda: len(arrivals("/now")) >= earlier + count, timeout=120, every=0.1)
        time.sleep(0.3)  # For the last outcomes to be written.
        return 1000 * (cpu_seconds(*self._measured) - before) / count


def run():
    with ExitStack() as stack:

        def deployment(count):
            postgres = stack.enter_context(PostgresServer("fsync=on"))
            site = stack.enter_context(servers.site_with({}, postgres.create_database()))
            return Deployment(site, postgres, count)

        one, many = deployment(1), deployment(MANY)
        idle = medians({"one": one.idle, "many": many.idle}, rounds=3)
        costs = {
            "one": one.per_delivery,
            "many": many.per_delivery,
            "spread": lambda: many.per_delivery(MANY),
        }
        cost = medians(costs, rounds=3)
    yield figure("idle, the worker and PostgreSQL", f"{idle['one']:.1%} of a core, and {idle['many']:.1%}")
    yield figure("CPU for each delivery", ", ".join(f"{name} {each:.2f} ms" for name, each in cost.items()))
    yield Target("idle, against one upstream", idle["many"] / idle["one"], at_most=1.5)
    yield Target("a delivery, against one upstream", cost["many"] / cost["one"], at_most=1.5)
    yield Target("the same with each to another upstream", cost["spread"] / cost["one"], at_most=1.5)
