"""Clients that arrive at random at a given rate, whatever the server does, and leave after two seconds."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import uvloop

from seawall.processes.descriptors import raise_descriptor_limit

PATIENCE = 2


@dataclass
class Visit:
    began: float  # Seconds since the load's start.
    took: float
    status: int | None  # None if the client gave up.


def offer(*streams, headers=None):
    """Each stream is a URL, in which {} stands for a serial number, and a list of (seconds, rate) phases.

    Returns each stream's visits.
    """
    raise_descriptor_limit(8192)
    return uvloop.run(_offer(streams, headers))


async def _offer(streams, headers):
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        start = time.monotonic()

        async def visit(url):
            began, status = time.monotonic(), None
            with suppress(TimeoutError, aiohttp.ClientError):
                async with asyncio.timeout(PATIENCE), session.get(url) as response:
                    await response.read()
                    status = response.status
            return Visit(began - start, time.monotonic() - began, status)

        async def stream(url, phases):
            chance, visits, phase_ends = random.Random(len(url)), [], start
            for seconds, rate in phases:
                at, phase_ends = phase_ends, phase_ends + seconds
                while (at := at + chance.expovariate(rate)) < phase_ends:
                    await asyncio.sleep(at - time.monotonic())
                    visits.append(asyncio.create_task(visit(url.format(time.time_ns()))))
            return await asyncio.gather(*visits)

        return await asyncio.gather(*(stream(*each) for each in streams))


def between(visits, start, end):
    return [visit for visit in visits if start <= visit.began < end]


def served(visits):
    return [visit for visit in visits if visit.status == 200]
