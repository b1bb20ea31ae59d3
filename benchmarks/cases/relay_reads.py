"""An authenticated, cached 1 KB read from one process, against bare uvicorn, cache_page and nginx."""

import psycopg
import requests

from benchmarks import servers
from benchmarks.measuring import Target, figure, medians, requests_a_second
from outbound.testing import Reply, Upstream
from tests.support.servers import NginxServer, PostgresServer

URLS = """
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.cache import cache_page

urlpatterns = [path("stock", cache_page(600)(lambda request: HttpResponse("x" * 1024)))]
"""
CONFIGURATION = """
    [upstreams.shop]
    url = "{url}"
    relay = {{ callers = ["storefront"], read_ttl = 600 }}

    [upstreams.through]
    url = "{url}"
    relay = {{ callers = ["storefront"], read_ttl = 600, answer_in_front = false }}
"""
OURS, THROUGH = "Seawall", "Seawall, answer_in_front = false"
BARE = "uvicorn, answering a constant"
READS_COUNTED = 1000


def statements_for(url, headers, postgres):
    """What the server logs, so that no connection or driver is overlooked."""
    with requests.Session() as caller:
        caller.get(url, headers=headers, timeout=30)
        with psycopg.connect(postgres.url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET log_statement = 'all'")
            connection.execute("SELECT pg_reload_conf()")
        before = len(postgres.process.log)
        for _ in range(READS_COUNTED):
            assert caller.get(url, headers=headers, timeout=30).headers["Cache-Status"] == "seawall; hit"
        during = postgres.process.log[before:]
        caller.get(url, headers={"Authorization": f"Bearer {'0' * 64}"}, timeout=30)
    assert "knox_authtoken" in postgres.process.log[before + len(during) :], "Statements are not logged."
    return during.count("statement: ") + during.count("execute ")


def run():
    with (
        Upstream() as upstream,
        PostgresServer() as postgres,
        servers.site_with({"urls.py": URLS}, postgres.create_database()) as site,
    ):
        upstream.script("*", Reply(200, "x" * 1024))
        site.configure(CONFIGURATION.format(url=upstream.url))
        bearer = f"Bearer {site.run('token', 'create', 'storefront').stdout.strip()}"
        ours = servers.uvicorn(site)
        stock = {
            f"cache_page, {name}": f"{url}/bench/stock" for name, url in servers.stock_servers(site).items()
        }
        caching = f"proxy_pass {upstream.url}; proxy_cache pages; proxy_cache_valid 200 10m;"
        with NginxServer(caching, "proxy_cache_path pages keys_zone=pages:1m;") as nginx:
            # The peers get no token, and so do less.
            measures = {name: (url, {}) for name, url in (stock | {"nginx proxy_cache": nginx.url}).items()}
            measures[BARE] = servers.uvicorn(site, "bare"), {}
            measures[THROUGH] = f"{ours}/relay/through/page", {"Authorization": bearer}
            measures[OURS] = f"{ours}/relay/shop/page", {"Authorization": bearer}
            for url, headers in measures.values():
                requests.get(url, headers=headers, timeout=30).raise_for_status()
            rates = medians(
                {name: requests_a_second(url, 2, headers=sent) for name, (url, sent) in measures.items()},
                rounds=3,
            )
        statements = [statements_for(*measures[name], postgres) for name in (OURS, THROUGH)]
    yield from (figure(name, f"{rate:,.0f} a second") for name, rate in rates.items())
    yield figure("reads per best cache_page hit", f"{rates[OURS] / max(map(rates.get, stock)):.1f}")
    yield Target("share of bare uvicorn's rate", rates[OURS] / rates[BARE], at_least=0.3)
    yield Target(f"SQL statements in {READS_COUNTED:,} reads, each way", sum(statements), at_most=0)
