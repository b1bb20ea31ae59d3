"""Every way to call an upstream reads a response as `session()` does."""

import asyncio

import pytest

from outbound.forwarding import Options, forward, status_received
from outbound.wire import async_parser
from outbound.wire.aiohttp_internals import RawProtocol
from seawall.cancellation.io_modes import ASYNC, SYNC
from tests.outbound.callers import Caller
from tests.outbound.odd_responses import BROKEN, CASES
from tests.outbound.raw_server import RawServer

pytestmark = pytest.mark.slow

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def summary(answer):
    if isinstance(answer, Exception):
        return status_received(answer), BROKEN, answer.cause
    return answer.status_code, answer.content, answer.headers.get("X-A")


@every_case
def test_the_transports_give_what_a_session_gives_and_none_reuses_an_odd_connection(configure, case):
    seen = {}
    with RawServer(case.raw, case.closes) as server:
        configure(url=server.url, retry=False, breaker=False)
        for kind in ("session", "transport", "async_transport"):
            server.connections = 0
            answers = Caller(kind).in_turn({}, {})
            seen[kind] = [summary(it)[1:] if case.body is BROKEN else summary(it) for it in answers]
            if case.is_reused is not None:
                assert (server.connections < 2) == case.is_reused, kind

    expected = (BROKEN,) if case.body is BROKEN else (case.status, case.body)
    assert seen["session"][0][:-1] == expected
    assert seen["async_transport"] == seen["session"] == [seen["session"][0]] * 2
    assert [it[:-1] for it in seen["transport"]] == [expected] * 2


@every_case
def test_a_status_that_arrived_is_known_whatever_follows_it(configure, case):
    with RawServer(case.raw, case.closes) as server:
        configure(url=server.url, retry=False)
        for io, run in ((SYNC, SYNC.run), (ASYNC, asyncio.run)):
            try:
                answer = run(forward("api", "POST", "/", {}, b"{}", Options(), io))
            except OSError as error:
                answer = error
            assert summary(answer)[:2] == (case.status, case.body)


def test_a_response_that_comes_a_byte_at_a_time_is_read_the_same():
    async def read(raw, size):
        connection = RawProtocol(async_parser.parse, asyncio.get_running_loop())

        async def feed():
            for start in range(0, len(raw), size):
                connection.data_received(raw[start : start + size])
                await asyncio.sleep(0)
            connection.connection_lost(None)

        feeding, parts = asyncio.create_task(feed()), []
        try:
            head, body = await connection.read()
            while part := await body.read():
                parts.append(part)
        except (async_parser.Malformed, async_parser.EndedEarly) as error:
            return type(error)
        finally:
            await feeding
        return head, b"".join(parts)

    for name, case in CASES.items():
        if len(case.raw) < 2000:
            assert asyncio.run(read(case.raw, 1)) == asyncio.run(read(case.raw, 2000)), name
