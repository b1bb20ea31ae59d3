"""Claiming and recording deliveries among a million rows against 10,000, before and after ANALYZE."""

import time

from benchmarks import backlogs, servers
from benchmarks.measuring import Target, medians
from tests.support.servers import PostgresServer

SIZES = (10_000, 1_000_000)
CLAIMS = 15
# Each upstream has a queue of its own name, so that a sender can be asked for that upstream alone.
UPSTREAMS = {
    "plain": "no order key",
    "blocked": "a blocked key at the head",
    "ordered": "one key's long line",
}
CONFIGURATION = """
    [upstreams.{name}]
    url = "http://127.0.0.1:9"
    relay = {{ delivery = {{ queue = "{name}", max_backlog = 1_000_000 }} }}
"""


def fill(rows):
    from relay.models import Delivery

    def add(upstream, share, **options):
        return backlogs.fill(upstream, int(rows * share), body="x", **options)

    add("plain", 0.4, state="'delivered'", run_at="NULL", finished_at="now()")
    head = Delivery.objects.filter(id=add("blocked", 0.2, order_key="stuck"))
    head.update(state="unknown", in_doubt=True, run_at=None, finished_at=head.get().created_at)
    add("blocked", 0.1)
    add("ordered", 0.1, order_key="moving")
    add("plain", 0.2)


def cost(url, upstream):
    """A measure, in milliseconds, of claiming as many as the limits allow and recording their success."""
    from relay.deliveries.http_attempt import AttemptResult
    from relay.deliveries.sender import Sender
    from relay.deliveries.states import Outcome

    sender = Sender("bench")

    def claim_and_record():
        claimed = sender.step([upstream])
        assert len(claimed) == (1 if upstream == "ordered" else 4), claimed
        for claim in claimed:  # No call is made.
            sender.finished(claim, AttemptResult(Outcome.ACCEPTED, 0.1, status=200, body=b"{}"))
        sender.step([])

    def measure():
        servers.use_database(url)
        claim_and_record()
        started = time.perf_counter()
        for _ in range(CLAIMS):
            claim_and_record()
        return 1000 * (time.perf_counter() - started) / CLAIMS

    return measure


def compare(urls, when):
    took = medians({(name, size): cost(urls[size], name) for name in UPSTREAMS for size in SIZES}, rounds=5)
    for name, what in UPSTREAMS.items():
        few, many = (took[name, size] for size in SIZES)
        yield Target(f"{what}, {when}: {many:.1f} ms against {few:.1f} ms", many / few, at_most=1.5)


def run():
    from django.db import connection

    with (
        PostgresServer("autovacuum=off", "max_wal_size=8GB") as postgres,
        servers.site_with({}, postgres.create_database()) as site,
    ):
        site.configure("".join(CONFIGURATION.format(name=name) for name in UPSTREAMS))
        urls = {size: postgres.create_database(template=site.database_url) for size in SIZES}
        site.env["SEAWALL_LOG_LEVEL"] = "warning"
        servers.enter(site)
        for size, url in urls.items():
            servers.use_database(url)
            fill(size)
        yield from compare(urls, "never analyzed")
        for url in urls.values():
            servers.use_database(url)
            with connection.cursor() as cursor:
                cursor.execute("ANALYZE")
        yield from compare(urls, "analyzed")
