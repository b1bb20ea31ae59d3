import argparse
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psycopg

from benchmarks.deliveries import STATES
from benchmarks.measuring import Target, figure
from outbound.testing import Reply, Upstream
from tests.soak import findings
from tests.soak.cluster import TARGETS, Cluster
from tests.soak.traffic import Traffic
from tests.soak.webhooks import BROKEN, Customer
from tests.support.servers import PostgresServer
from tests.support.site import Site
from tests.support.waiting import eventually

# A debounced job is cancelled if it has a successor when it would be retried.
UNFINISHED = """
    SELECT name, state FROM seawall_jobs_job
    WHERE state != 'succeeded' AND name != 'soaked.tick' AND (name, state) != ('soaked.index', 'cancelled')
"""
AHEAD = """
    SELECT count(big.id) FROM seawall_jobs_job AS small
    JOIN seawall_jobs_attempt AS first ON first.job_id = small.id AND first.number = 1
    LEFT JOIN seawall_jobs_job AS big
        ON big.fair_key = replace(small.fair_key, 'small', 'big') AND big.started_at < first.started_at
    WHERE starts_with(small.fair_key, 'tenant:small') GROUP BY small.id
"""
UNSENT = f"""
    SELECT delivery.id FROM seawall_relay_delivery AS delivery
    LEFT JOIN seawall_relay_endpoint AS endpoint ON endpoint.id = delivery.endpoint_id
    WHERE state IN ('pending', 'running') AND endpoint.description IS DISTINCT FROM '{BROKEN}'
"""


def soak(site, postgres, upstream, seconds, seed):
    def rows(query):
        with psycopg.connect(site.database_url) as database:
            return database.execute(query).fetchall()

    upstream.script("*", Reply(json={}))
    for path in ("/orders", "/mails"):
        upstream.script(path, Reply(json={}, delay=0.2))  # So that faults find calls in flight.
    cluster = Cluster(site, postgres, upstream)
    customer = Customer(site, upstream)
    tokens = {name: site.run("token", "create", name).stdout.strip() for name in ("caller0", "caller1")}
    traffic, chance, samples = Traffic(cluster.urls, tokens, seed), random.Random(seed), []
    faults, started = list(itertools.product(TARGETS, ["kill", "freeze"])), time.monotonic()
    with traffic.flowing():
        while (elapsed := time.monotonic() - started) < seconds:
            if (turn := len(cluster.faults) % len(faults)) == 0:
                chance.shuffle(faults)
            time.sleep(chance.uniform(3, 7))
            samples.append(cluster.usage())
            target, how = faults[turn]
            print(f"{elapsed:4.0f} s: {how} {target}", file=sys.stderr)
            cluster.suffer(target, how, chance)
    with suppress(AssertionError):  # What is left is counted below.
        eventually(lambda: not rows(UNFINISHED) + rows(UNSENT), timeout=90, every=1)

    yield figure("faults", len(cluster.faults))
    yield figure("answers", dict(traffic.statuses.most_common()))
    yield figure("attempts", dict(rows("SELECT outcome, count(*) FROM seawall_jobs_attempt GROUP BY 1")))
    yield Target(f"processes that died by themselves {cluster.dead() or ''}", len(cluster.dead()), at_most=0)
    unfinished = Counter(rows(UNFINISHED))
    yield Target(f"jobs unfinished {dict(unfinished) or ''}", unfinished.total(), at_most=0)
    yield from findings.effects(traffic, [row[0] for row in rows("SELECT label FROM soaked_effect")])
    versions = dict(rows("SELECT id, version FROM soaked_account"))
    yield from findings.keyed_jobs(versions, rows("SELECT job, key, version FROM soaked_run ORDER BY id"))
    yield from findings.fairness([count for (count,) in rows(AHEAD)])
    yield from findings.deliveries(traffic, upstream, dict(rows(STATES)), cluster.faults)
    yield from findings.webhooks(
        traffic, [id for (id,) in rows("SELECT provider_id FROM seawall_relay_webhook")]
    )
    yield from findings.messages(traffic, customer)
    yield from findings.pages(traffic)
    yield from findings.staleness(traffic, cluster.faults)
    yield from findings.growth(samples)


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description="Exits 1 if a guarantee is broken.")
    parser.add_argument("--minutes", type=float, default=10, help="from 1 to 120; default: 10")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults and the requests")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder, to leave the logs in")
    options = parser.parse_args()
    if not 1 <= options.minutes <= 120:
        parser.error("--minutes must be from 1 to 120")
    with tempfile.TemporaryDirectory() as scratch, PostgresServer() as postgres, Upstream() as upstream:
        folder = (options.keep or Path(scratch)).resolve()
        with Site(folder, postgres.create_database(), show_logs=False) as site:
            lines = list(soak(site, postgres, upstream, 60 * options.minutes, options.seed))
    print(*lines, sep="\n")
    return int(any(isinstance(line, Target) and not line.met for line in lines))


if __name__ == "__main__":
    sys.exit(main())
