"""One web process stores 1 KB writes on PostgreSQL, against a stock Django view that calls `.delay()`."""

import statistics
from collections import defaultdict

import psycopg

from benchmarks import servers
from benchmarks.measuring import Target, cpu_seconds, figure, load, medians
from tests.support.servers import PostgresServer

BODY = "x" * 1024
URLS = """
    import os
    from celery import Celery
    from django.http import JsonResponse
    from django.urls import path
    from django.views.decorators.csrf import csrf_exempt

    app = Celery("peer", broker=os.environ["REDIS_URL"], set_as_current=False)
    app.conf.update(task_ignore_result=True, task_default_queue="peer")

    @app.task(name="send", shared=False)
    def send(body): ...

    @csrf_exempt
    def store(request):
        return JsonResponse({"id": send.delay(request.body.decode()).id}, status=202)

    urlpatterns = [path("stock", store)]
"""
CONFIGURATION = """
    [upstreams.shop]
    url = "http://127.0.0.1:9"  # No worker runs, so nothing is sent.
    relay = { callers = ["storefront"] }
"""
OURS, PUTS = "Seawall, uvicorn", "Seawall, PUTs to 10,000 paths"


def run():
    costs, answered = defaultdict(list), defaultdict(int)
    with (
        PostgresServer("fsync=on") as postgres,
        servers.site_with({"urls.py": URLS}, postgres.create_database()) as site,
    ):

        def contender(name, url, headers=None, puts=0):
            def measure(seconds=2):
                before = cpu_seconds(*site.processes, postgres.process, site.redis.process)
                report = load(url, seconds, headers=headers, body=BODY, puts=puts).checked()
                spent = cpu_seconds(*site.processes, postgres.process, site.redis.process) - before
                costs[name].append(1000 * spent / max(report.answered, 1))
                answered[name] += report.answered
                return report.rate

            measure(seconds=1)  # To warm it up.
            return measure

        site.configure(CONFIGURATION)
        bearer = {"Authorization": f"Bearer {site.run('token', 'create', 'storefront').stdout.strip()}"}
        # The peers get no token, and Redis does not write their messages to disk. So they do less.
        stock = {
            f".delay(), {name}": f"{url}/bench/stock" for name, url in servers.stock_servers(site).items()
        }
        measures = {name: contender(name, url) for name, url in stock.items()}
        url = f"{servers.uvicorn(site)}/relay/shop/orders"
        measures[OURS], measures[PUTS] = contender(OURS, url, bearer), contender(PUTS, url, bearer, 10_000)
        rates = medians(measures, rounds=5)
        with psycopg.connect(site.database_url) as database:
            [stored] = database.execute("SELECT count(*) FROM seawall_relay_delivery").fetchone()
    for name, rate in rates.items():
        cost = statistics.median(costs[name])
        yield figure(name, f"{rate:,.0f} a second; CPU for each {cost:.2f} ms, with Redis and PostgreSQL")
    yield Target("answered but not stored", max(0, answered[OURS] + answered[PUTS] - stored), at_most=0)
    yield Target("PUTs against POSTs", rates[PUTS] / rates[OURS], at_least=0.7)
    yield Target("against the best stock server", rates[OURS] / max(map(rates.get, stock)), at_least=1.5)
