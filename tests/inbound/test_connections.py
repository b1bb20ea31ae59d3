"""What `inbound.uvicorn:Protocol` does with offers of an upgrade and with idle connections."""

import hashlib
import select
import socket
import time

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.inbound.conftest import H2C, KEEP_ALIVE, STRICT, read_response

GET = "GET /sample/cookies HTTP/1.1\nHost: localhost\n\n"
HELLO = (200, hashlib.sha256(b"hello").hexdigest().encode())
FRAMINGS = ["Content-Length: 5\n\nhello", "Transfer-Encoding: chunked\n\n2\nhe\n3\nllo\n0\n\n"]


@pytest.fixture
def web(serve):
    return serve("protocol", STRICT)


def offer(rest, path="/sample/digest"):
    return f"POST {path} HTTP/1.1\nHost: localhost\n{H2C}{rest}"


@pytest.mark.parametrize("path", ["/sample/digest", "/bodies/deferred", "/bodies/later/x"])
def test_bodies_that_follow_an_offer_of_http2_arrive_and_so_do_pipelined_requests(web, path):
    with web.send(offer(FRAMINGS[0], path) + offer(FRAMINGS[1], path) + GET) as client:
        replies = client.makefile("rb")
        assert [read_response(replies) for _ in range(3)] == [HELLO, HELLO, (200, b"")]
    assert "Unsupported upgrade" not in web.process.log


@pytest.mark.parametrize("framing", FRAMINGS)
def test_such_a_request_may_be_split_anywhere(web, framing):
    with web.send("") as client, web.send("") as other:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        others = other.makefile("rb")
        for byte in offer(framing).replace("\n", "\r\n").encode():
            client.sendall(bytes([byte]))
            other.sendall(b"GET /front/head HTTP/1.1\r\n\r\n")  # Once this is answered, the byte was read.
            read_response(others)
        assert read_response(client.makefile("rb")) == HELLO


def test_such_a_request_may_wait_for_100_continue(web):
    with web.send(offer("Expect: 100-continue\nContent-Length: 5\n\n")) as client:
        replies = client.makefile("rb")
        assert read_response(replies) == (100, b"")
        client.sendall(b"hello")
        assert read_response(replies) == HELLO


def test_such_a_request_may_be_the_last_on_its_connection(web):
    with web.send(offer("Connection: close\n" + FRAMINGS[0]) + GET) as client:
        replies = client.makefile("rb")
        assert read_response(replies) == HELLO
        assert replies.read() == b""


def test_such_a_request_may_have_an_empty_chunked_body(web):
    with web.send(offer("Transfer-Encoding: chunked\n\n0\n\n")) as client:
        assert read_response(client.makefile("rb")) == (200, hashlib.sha256().hexdigest().encode())


def test_a_websocket_still_reaches_its_application(web):
    with pytest.raises(InvalidStatus, match="403"):  # Django would answer 404.
        connect(f"ws://127.0.0.1:{web.process.port}/socket", proxy=None)


def test_only_a_connection_between_requests_outlasts_the_client_timeout(web):
    started = time.monotonic()
    clients = {name: web.send(GET) for name in ("idle", "blank line", "second head")}
    clients["late body"] = web.send("POST /front/head HTTP/1.1\nContent-Length: 2\n\n")
    for client in clients.values():
        assert read_response(client.makefile("rb"))[0] == 200
    for name, more in {"blank line": b"\r\n", "second head": b"GET / HT", "late body": b"{}"}.items():
        clients[name].sendall(more)
    clients |= {"silent": web.send(""), "first head": web.send("GET / HT")}

    lasted = {}
    while clients:
        closed = select.select(clients.values(), [], [], 20)[0]
        assert closed
        for name in [name for name in clients if clients[name] in closed]:
            clients.pop(name).close()
            lasted[name] = time.monotonic() - started
    assert {name for name in lasted if lasted[name] > KEEP_ALIVE - 0.1} == {"idle", "blank line", "late body"}
