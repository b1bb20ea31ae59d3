"""`seawall up` with default settings drains 10,000 deliveries to a 100 ms upstream, on both databases."""

import time

from benchmarks import servers
from benchmarks.measuring import Target, cpu_seconds, figure, load
from benchmarks.upstream import LATENCY, SlowUpstream
from relay.config.schema import DeliveryConfig
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

BACKLOG = 10_000
WINDOW = 10
CALLERS = 32
CAP = DeliveryConfig().concurrency / LATENCY
CONFIGURATION = """
    [upstreams.shop]
    url = "{url}"
    relay = {{ callers = ["storefront"] }}
"""


def drain(database, url=None):
    with servers.site_with({}, url) as site:

        def window(what, meanwhile):
            began, spent = time.time(), cpu_seconds(up)
            result = meanwhile()
            ended, spent = time.time(), cpu_seconds(up) - spent
            rate = sum(began <= at < ended for at in upstream.arrivals("/orders")) / (ended - began)
            yield figure(what, f"{rate:.1f} a second of {CAP:.0f}; {spent / (ended - began):.0%} of a core")
            yield Target(f"{what}, share of the cap", rate / CAP, at_least=0.8)
            return result

        upstream = SlowUpstream(site)
        site.configure(CONFIGURATION.format(url=upstream.url))
        bearer = {"Authorization": f"Bearer {site.run('token', 'create', 'storefront').stdout.strip()}"}
        site.python(f"from benchmarks.backlogs import fill; fill('shop', {BACKLOG})")
        up = site.up()
        eventually(lambda: len(upstream.arrivals("/orders")) >= CAP, timeout=60)
        yield from window(database, lambda: time.sleep(WINDOW))
        if database == "SQLite":
            writes = yield from window(
                f"SQLite while {CALLERS} callers write",
                lambda: load(f"{up.url}/relay/shop/orders", WINDOW, CALLERS, bearer, "x" * 1024),
            )
            yield Target("writes stored meanwhile", writes.answered - writes.refused, at_least=1)
            yield Target("writes refused or cut off", writes.refused + writes.broken, at_most=0)


def run():
    yield from drain("SQLite")
    with PostgresServer("fsync=on") as postgres:
        yield from drain("PostgreSQL", postgres.create_database())
