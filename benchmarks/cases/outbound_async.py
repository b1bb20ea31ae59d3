"""Async calls through the whole pipeline, with each attempt counted and logged, against bare clients."""

import asyncio
import logging
import tempfile
import threading
import time
from pathlib import Path

import aiohttp
import httpx

from benchmarks.measuring import Target, figure, medians, set_up_django
from benchmarks.upstream import SlowUpstream
from seawall.processes.descriptors import raise_descriptor_limit
from tests.support.site import Site

CALLERS = 16
CROWD = 1000


def through_httpx(client):
    async def get(url):
        (await client.get(url)).raise_for_status()

    return get


def through_aiohttp(session):
    async def get(url):
        async with session.get(url, raise_for_status=True) as response:
            await response.read()

    return get


async def calls_a_second(get, url, seconds=1.5):
    async def caller():
        count = 0
        while time.perf_counter() < started + seconds:
            await get(url)
            count += 1
        return count

    started = time.perf_counter()
    counts = await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return sum(counts) / (time.perf_counter() - started)


async def crowd(get, url):
    """How long the calls take in all, and how many threads are started meanwhile."""
    threads = set()

    def note_thread(*_):
        threads.add(threading.current_thread())

    threading.setprofile(note_thread)  # Only threads that start from now on run it.
    started = time.perf_counter()
    await asyncio.gather(*(get(url) for _ in range(CROWD)))
    threading.setprofile(None)
    return time.perf_counter() - started, len(threads)


async def new_aiohttp_session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


def run():
    raise_descriptor_limit(4 * CROWD)
    with (
        tempfile.TemporaryDirectory() as folder,
        Site(Path(folder), show_logs=False) as site,
        asyncio.Runner() as runner,
    ):
        url = SlowUpstream(site).url
        set_up_django(site.redis.url, upstreams={"api": {"url": url, "headers": {"X-Api-Key": "key"}}})
        logging.getLogger("seawall").addHandler(logging.FileHandler(Path(folder) / "log"))
        logging.getLogger("seawall").setLevel(logging.INFO)
        from outbound import async_transport

        bare, session = httpx.AsyncClient(), runner.run(new_aiohttp_session())
        clients = {
            "httpx.AsyncClient": through_httpx(bare),
            "aiohttp": through_aiohttp(session),
            "Seawall": through_httpx(httpx.AsyncClient(transport=async_transport("api"))),
        }

        def measure(get):
            return lambda: runner.run(calls_a_second(get, f"{url}/now"))

        rates = medians({name: measure(get) for name, get in clients.items()}, rounds=5)
        threads_before = threading.active_count()
        seconds, new_threads = runner.run(crowd(clients["Seawall"], f"{url}/second"))
        limit, _ = runner.run(crowd(clients["aiohttp"], f"{url}/second"))
        runner.run(bare.aclose())
        runner.run(session.close())
    yield from (figure(f"{CALLERS} at a time, {name}", f"{it:,.0f} a second") for name, it in rates.items())
    yield Target("against a bare httpx client", rates["Seawall"] / rates["httpx.AsyncClient"], at_least=2)
    yield figure(f"{CROWD:,} calls of 1 s at once, aiohttp", f"{limit:.2f} s")
    yield Target(f"{CROWD:,} calls of 1 s at once, in seconds", seconds, at_most=2.5)
    yield Target(f"threads started for them, beside the {threads_before} before", new_threads, at_most=0)
