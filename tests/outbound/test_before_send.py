"""`before_send` can stop a request for as long as its last byte has not left."""

import asyncio
import ssl
import threading

import pytest
import trustme
import uvloop

import outbound
from outbound.forwarding import Options, forward
from outbound.operating import outcomes
from outbound.testing import Reply
from seawall.cancellation.io_modes import ASYNC, SYNC
from tests.outbound.callers import Issuer
from tests.outbound.raw_server import RawServer
from tests.support.servers import free_port
from tests.support.waiting import eventually

MODES = {"thread": (SYNC, SYNC.run), "asyncio": (ASYNC, asyncio.run), "uvloop": (ASYNC, uvloop.run)}


class Stale(OSError):
    """An `OSError`, which HTTP libraries are the most likely to take for their own."""


def refuse():
    raise Stale


@pytest.fixture(params=MODES)
def send(request):
    io, run = MODES[request.param]
    return lambda hook, body=b"{}": run(forward("api", "POST", "/", {}, body, Options(before_send=hook), io))


@pytest.fixture(params=["http", "https"])
def server(request, configure, tmp_path):
    context, policy = None, {}
    if request.param == "https":
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        policy = {"tls": {"ca": str(tmp_path / "ca.pem")}}
    with RawServer(tls=context) as server:
        configure(url=server.url, breaker={"minimum_calls": 1}, **policy)
        yield server


@pytest.mark.parametrize("body", [b"", b"{}"])
def test_a_refusal_before_the_first_byte_sends_nothing_and_blames_nobody(server, send, body):
    before = outcomes.latest("api").failure
    with pytest.raises(Stale) as raised:
        send(refuse, body)

    eventually(lambda: server.received == [b""])  # So it was asked after the connection had been made.
    assert not outbound.may_have_reached(raised.value)
    assert outcomes.latest("api").failure == before
    assert send(lambda: None, body).status_code == 200


@pytest.mark.parametrize("size", [20_000, 3_000_000])
def test_a_refusal_at_the_last_moment_leaves_the_request_incomplete(server, send, size):
    asked = []

    def refuse_once_all_else_has_left():
        asked.append(True)
        if len(asked) == writes:
            raise Stale

    writes = 0
    assert send(refuse_once_all_else_has_left, bytes(size)).status_code == 200
    writes, asked = min(len(asked), 3), []
    ended = len(server.received)
    with pytest.raises(Stale) as raised:
        send(refuse_once_all_else_has_left, bytes(size))

    eventually(lambda: len(server.received) > ended)
    assert server.requests == 1
    assert outbound.may_have_reached(raised.value)


def test_a_request_that_went_stale_while_the_upstream_was_not_reading_is_never_completed(server, send):
    server.reading.clear()
    asked = []

    def check():
        if server.reading.is_set():
            raise Stale
        asked.append(True)
        if len(asked) == 2:  # The body is about to be written, and it is more than the sockets hold.
            threading.Thread(target=server.reading.set).start()

    with pytest.raises(Stale):
        send(check, bytes(30_000_000))

    eventually(lambda: server.received)
    assert server.requests == 0


def test_it_is_asked_at_a_fallback_and_again_when_a_new_token_is_tried(configure, upstream, other, send):
    issuer = Issuer(other)
    configure(url=f"http://127.0.0.1:{free_port()}", fallback_urls=[upstream.url], oauth2=issuer.settings)
    upstream.script("/", Reply(401), Reply(200))

    with pytest.raises(Stale) as raised:
        send(lambda: len(issuer.issued) == 2 and refuse())

    assert len(upstream.calls()) == 1
    assert not outbound.may_have_reached(raised.value)
