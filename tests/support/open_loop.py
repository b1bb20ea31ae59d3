"""Clients that arrive at random, whatever the server does, and leave when their patience ends."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import uvloop

from seawall.processes.descriptors import raise_descriptor_limit


@dataclass
class Stream:
    url: str  # In it, {} stands for a number that differs for each request.
    phases: list[tuple[float, float]]  # Seconds, and requests a second.
    patience: float = 2


@dataclass
class Visit:
    began: float  # Seconds since the load's start.
    took: float
    status: int | None  # None if the client gave up.
    headers: dict


def offer(*streams, headers=None):
    """Returns each stream's visits."""
    raise_descriptor_limit(8192)
    return uvloop.run(_offer(streams, headers))


async def _offer(streams, headers):
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        start = time.monotonic()

        async def visit(url, patience):
            began, status, headers = time.monotonic(), None, {}
            with suppress(TimeoutError, aiohttp.ClientError):
                async with asyncio.timeout(patience), session.get(url) as response:
                    await response.read()
                    status, headers = response.status, response.headers
            return Visit(began - start, time.monotonic() - began, status, headers)

        async def run(stream):
            chance, visits, phase_ends = random.Random(len(stream.url)), [], start
            for seconds, rate in stream.phases:
                at, phase_ends = phase_ends, phase_ends + seconds
                while (at := at + chance.expovariate(rate)) < phase_ends:
                    await asyncio.sleep(at - time.monotonic())
                    visits.append(
                        asyncio.create_task(visit(stream.url.format(time.time_ns()), stream.patience))
                    )
            return await asyncio.gather(*visits)

        return await asyncio.gather(*map(run, streams))


def between(visits, start, end):
    return [visit for visit in visits if start <= visit.began < end]


def served(visits):
    return [visit for visit in visits if visit.status == 200]
