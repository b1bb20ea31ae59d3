"""A status that has arrived decides a delivery, and a relayed read accepts what a session accepts."""

import asyncio
import time

import pytest

from relay.deliveries import http_attempt
from relay.deliveries.states import Outcome
from relay.models import Delivery
from relay.proxy import calls
from relay.routes import find_route
from seawall.cancellation.io_modes import ASYNC, SYNC
from tests.outbound.odd_responses import BROKEN, CASES
from tests.outbound.raw_server import RawServer

OUTCOMES = {200: Outcome.ACCEPTED, 204: Outcome.ACCEPTED, 304: Outcome.REJECTED, None: Outcome.UNCERTAIN}


def send(io, body=b"{}"):
    delivery = Delivery(upstream="shop", method="POST", target="/orders", headers={}, body=body)
    sent = http_attempt.send(http_attempt.Claim(find_route("shop"), delivery, time.time()), io)
    return SYNC.run(sent) if io is SYNC else asyncio.run(sent)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_status_decides_a_delivery_and_a_read_gets_what_a_session_gets(db, configure, case):
    with RawServer(case.raw, case.closes) as server:
        configure(url=server.url)
        for result in send(SYNC), send(ASYNC):
            assert (result.outcome, result.status, result.body) == (
                OUTCOMES[case.status],
                case.status,
                case.body,
            )
        try:
            with calls.Buffering(route := find_route("shop")) as buffering:
                body = asyncio.run(calls.read(route, "GET", "/", {}, b"", ASYNC, False, buffering)).content
        except OSError:
            body = BROKEN
        assert body == case.body


@pytest.mark.parametrize("io", [SYNC, ASYNC], ids=["thread", "loop"])
def test_a_status_decides_even_if_its_headers_never_end(db, configure, io):
    with RawServer(b"HTTP/1.1 201 Created\r\nX-A: 1") as server:
        configure(url=server.url, attempt_timeout=0.5)
        result = send(io)

    assert (result.outcome, result.status) == (Outcome.ACCEPTED, 201)


@pytest.mark.parametrize("io", [SYNC, ASYNC], ids=["thread", "loop"])
def test_a_status_decides_even_if_the_upstream_hangs_up_during_the_upload(db, configure, io):
    with RawServer(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n", closes=True) as server:
        server.answers_early = True
        configure(url=server.url)

        assert [send(io, bytes(20_000_000)).status for _ in range(5)] == [413] * 5
