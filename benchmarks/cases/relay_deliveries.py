"""10,000 deliveries to upstreams that fail 30% of calls, with a worker killed and Redis wiped midway."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import requests

from benchmarks import deliveries, servers
from benchmarks.measuring import Target, figure
from outbound.testing import Reply, Upstream
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

PAYMENTS, MAILS = 9000, 1000
FAILING = 0.3
CALLERS = 4
ORDER_KEYS = 100  # Half of the payments have one. Each key is used by one caller, which waits for each 202.
# The breaker's default ratio of 10% would stop all calls to these upstreams. At the default ten retries, one
# delivery in 560,000 would run out of them, and so one run in 56.
CONFIGURATION = """
    [jobs]
    lease = 5
    sweep_every = 1
    max_retry_delay = 1

    [upstreams.bank]
    url = "{url}"
    honours_idempotency_key = true
    breaker = {{ failure_ratio = 0.8 }}
    relay = {{ callers = ["shop"], delivery = {{ delay = "20ms", retries = 20, concurrency = 32 }} }}

    [upstreams.mailer]
    url = "{url}"
    breaker = {{ failure_ratio = 0.8 }}
    relay = {{ callers = ["shop"], delivery = {{ delay = "20ms", retries = 20 }} }}
"""


class Bank:
    """It makes one payment for each key. Half of its failures come after it has paid."""

    def __init__(self):
        self.payments = Counter()
        self._keys = set()
        self._random = random.Random(1)
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            luck = self._random.random()
            if luck >= FAILING / 2 and request.headers["Idempotency-Key"] not in self._keys:
                self._keys.add(request.headers["Idempotency-Key"])
                self.payments[int(request.body)] += 1
        return Reply(503 if luck < FAILING else 200)


class Mailer:
    """It ignores keys, so a repeat would be a second mail. It is slow, so a kill finds calls in flight."""

    def __init__(self):
        self.sent = []
        self._random = random.Random(2)

    def __call__(self, request):
        if self._random.random() < FAILING:
            return Reply(429)
        self.sent.append(request.headers["Idempotency-Key"])
        return Reply(200, delay=0.05)


def store(url, token, count, order_keys=0):
    """Each delivery's order key or None, by its id. Those of one key are in the order of acceptance."""
    accepted = {}

    def send(numbers):
        with requests.Session() as caller:
            caller.trust_env = False
            caller.headers["Authorization"] = f"Bearer {token}"
            for number in numbers:
                account = number % (2 * ORDER_KEYS)
                key = f"account{account}" if account < order_keys else None
                headers = {"Idempotency-Key": f"{number}-of-{count}", "Seawall-Order-Key": key}
                answer = caller.post(url, str(number), headers=headers, timeout=30)
                assert answer.status_code == 202, answer.text
                accepted[answer.json()["id"]] = key

    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(send, (range(first, count, CALLERS) for first in range(CALLERS))))
    return accepted


def run():
    bank, mailer = Bank(), Mailer()
    with (
        Upstream() as upstream,
        PostgresServer("fsync=on") as postgres,
        servers.site_with({}, postgres.create_database()) as site,
        psycopg.connect(site.database_url, autocommit=True) as database,
    ):

        def progress():
            return max(len(bank.payments) / PAYMENTS, len(mailer.sent) / MAILS)

        def has_ended():
            unsent = "SELECT 1 FROM seawall_relay_delivery WHERE state IN ('pending', 'running') LIMIT 1"
            return not database.execute(unsent).fetchall()

        upstream.script("/pay", bank)
        upstream.script("/mail", mailer)
        site.configure(CONFIGURATION.format(url=upstream.url))
        web, token = site.web("--no-access-log"), site.run("token", "create", "shop").stdout.strip()
        payments = store(f"{web.url}/relay/bank/pay", token, PAYMENTS, ORDER_KEYS)
        mails = store(f"{web.url}/relay/mailer/mail", token, MAILS)

        victim, _ = (site.worker("--loglevel=WARNING", wait=False) for _ in range(2))
        eventually(progress, timeout=60)
        started = time.perf_counter()
        eventually(lambda: progress() >= 0.4, timeout=600, every=0.1)
        victim.kill()
        site.worker("--loglevel=WARNING", wait=False)
        eventually(lambda: progress() >= 0.6, timeout=600, every=0.1)
        with site.redis.client() as redis:
            redis.flushall()
        eventually(has_ended, timeout=600, every=0.5)
        sending, states = time.perf_counter() - started, dict(database.execute(deliveries.STATES))
    yield figure("delivered, by two workers", f"{(PAYMENTS + MAILS) / sending:,.0f} a second")
    yield figure("attempts", f"{len(upstream.calls()):,}")
    yield Target("payments that did not arrive", PAYMENTS - len(bank.payments), at_most=0)
    yield Target("not marked as delivered", sum(states.get(id) != "delivered" for id in payments), at_most=0)
    yield Target("paid twice", sum(count > 1 for count in bank.payments.values()), at_most=0)
    late = deliveries.out_of_order(payments, deliveries.ids_sent_to(upstream, "/pay"))
    yield Target("attempts out of order", late, at_most=0)
    yield from deliveries.at_most_once(mails, mailer.sent, states, interruptions=1)
