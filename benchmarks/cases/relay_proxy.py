"""Misses and proxied calls through one web process, against the usual view, aiohttp and nginx."""

import asyncio
from collections import Counter

import aiohttp
import psutil
import requests

from benchmarks import servers
from benchmarks.measuring import Target, figure, medians, requests_a_second
from benchmarks.upstream import SlowUpstream
from seawall.processes.descriptors import raise_descriptor_limit
from tests.support.servers import NginxServer, free_port

URLS = """
import os, requests
from django.core.cache import cache
from django.http import HttpResponse
from django.urls import path

session = requests.Session()
session.trust_env = False

def usual(request):
    def load():
        return session.get(os.environ["UPSTREAM"] + "/now", timeout=10).content
    return HttpResponse(cache.get_or_set(request.get_full_path(), load, 30))

urlpatterns = [path("usual", usual)]
"""
BARE_PROXY = """
import os, sys, aiohttp, uvloop
from aiohttp import web

async def make():
    session = aiohttp.ClientSession()
    async def proxy(request):
        async with session.get(os.environ["UPSTREAM"] + request.raw_path) as response:
            return web.Response(body=await response.read(), status=response.status)
    app = web.Application()
    app.router.add_get("/{path:.*}", proxy)
    return app

web.run_app(make(), host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
"""
CONFIGURATION = """
    [upstreams.cached]
    url = "{url}"
    relay = {{ callers = ["storefront"] }}

    [upstreams.proxy]
    url = "{url}"
    relay = {{ callers = ["storefront"], mode = "proxy" }}
"""
MISS, PROXIED = "Seawall, a miss", "Seawall, a proxied call"
CROWD = 2000


async def crowd(url, headers, web):
    """The statuses of many simultaneous calls, and the most threads that the web process had meanwhile."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:

        async def get():
            async with session.get(url) as response:
                await response.read()
                return response.status

        calls, threads = asyncio.gather(*(get() for _ in range(CROWD))), 0
        while not calls.done():
            threads = max(threads, web.num_threads())
            await asyncio.wait([calls], timeout=0.1)
        return Counter(calls.result()), threads


def growth_during_download(url, headers, web):
    before, most, size = web.memory_info().rss, 0, 0
    with requests.get(url, headers=headers, stream=True, timeout=30) as response:
        for part in response.iter_content(2**20):
            most, size = max(most, web.memory_info().rss), size + len(part)
    assert size == 2**30
    return (most - before) / 2**20


def run():
    raise_descriptor_limit(4 * CROWD)
    with servers.site_with({"urls.py": URLS}) as site:
        upstream = site.env["UPSTREAM"] = SlowUpstream(site).url
        site.configure(CONFIGURATION.format(url=upstream))
        token = {"Authorization": f"Bearer {site.run('token', 'create', 'storefront').stdout.strip()}"}
        ours, port = site.web("--no-access-log"), free_port()
        site.start("aiohttp", "-uc", BARE_PROXY, port).wait_for_log("Running on")
        usual = {
            f"the usual view, {count} threads": servers.gunicorn(site, "stock_wsgi", "--threads", count)
            + "/bench/usual"
            for count in (2, 8)
        }
        pooled = f"upstream pool {{ server {upstream.removeprefix('http://')}; keepalive 32; }}"
        passing = 'proxy_pass http://pool; proxy_http_version 1.1; proxy_set_header Connection "";'
        with NginxServer(passing, pooled) as nginx:
            urls = usual | {
                "a bare aiohttp proxy": f"http://127.0.0.1:{port}/now",
                "nginx": f"{nginx.url}/now",
                MISS: f"{ours.url}/relay/cached/now",
                PROXIED: f"{ours.url}/relay/proxy/now",
            }
            for url in urls.values():
                requests.get(url, headers=token, timeout=30).raise_for_status()
            measures = {
                name: requests_a_second(url, 2, headers=token, unique=True) for name, url in urls.items()
            }
            rates = medians(measures, rounds=3)
        web = psutil.Process(ours.pid)
        threads_before = web.num_threads()
        grown = growth_during_download(f"{ours.url}/relay/proxy/gigabyte", token, web)
        statuses, threads = asyncio.run(crowd(f"{ours.url}/relay/proxy/five", token, web))
    yield from (figure(name, f"{rate:,.0f} a second") for name, rate in rates.items())
    best = max(map(rates.get, usual))
    yield Target("a miss, against the usual view", rates[MISS] / best, at_least=1.3)
    yield Target("a proxied call, against the usual view", rates[PROXIED] / best, at_least=3)
    yield Target(f"failures of {CROWD:,} calls of 5 s at once", CROWD - statuses[200], at_most=0)
    yield Target("threads started for them", threads - threads_before, at_most=0)
    yield Target("MB added by a download of 1 GB", grown, at_most=20)
