import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import psutil
import pytest
import requests

from outbound.testing import Reply
from tests.relay.deployment import Gate
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("drop_in")

EVENTS = {"Content-Type": "text/event-stream", "Content-Length": None}


def test_a_stream_outlasts_the_total_timeout(relay, partner):
    partner.script("/api/events", Reply(200, "x" * 30, EVENTS, drip_body=0.1))
    assert (relay("hasty/events").text, len(partner.sent())) == ("x" * 30, 1)


@pytest.mark.parametrize(
    "reply", [Reply(200, "xx", EVENTS, drip_body=60), Reply(200, bytes(10**6), cut_after=10**5)]
)
def test_a_stream_that_stalls_or_breaks_is_not_retried_and_does_not_look_complete(relay, partner, reply):
    partner.script("/api/events", reply)
    with pytest.raises((requests.exceptions.ChunkedEncodingError, requests.ConnectionError)):
        relay("hasty/events")
    assert len(partner.sent()) == 1


def test_parts_come_as_they_are_sent_and_a_caller_who_leaves_ends_the_read(relay, partner):
    partner.script("/api/events", Reply(200, "x" * 10_000, EVENTS, drip_body=0.05))
    before = set(threading.enumerate())
    with relay("proxy/events", stream=True, headers={"Accept": "text/event-stream"}) as response:
        assert next(response.iter_content(1)) == b"x"
    eventually(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize("name", ["proxy", "cached"])
def test_a_large_file_passes_both_ways(relay, partner, name):
    body = bytes(range(256)) * 20_000
    partner.script("/api/large", Reply(200, body))
    assert relay(f"{name}/large").content == body
    assert relay(f"{name}/large", "HEAD").headers["Content-Length"] == str(len(body))
    for sent in (body, iter([body[:9], body[9:]])):
        assert relay(f"{name}/large", "PUT", data=sent).ok
        assert partner.sent()[-1].body == body


def test_a_slow_reader_holds_the_upstream_back(asgi, partner):
    partner.script("/api/large", Reply(200, bytes(200_000_000)))
    web = psutil.Process(asgi.web.pid)
    before = web.memory_info().rss
    with asgi("proxy/large", stream=True) as response:
        grown = max(web.memory_info().rss - before for _ in response.iter_content(100_000))
    assert grown < 40_000_000


@pytest.mark.parametrize(
    ("method", "name"), [("GET", "proxy"), ("POST", "proxy"), ("GET", "cached"), ("GET", "durable")]
)
def test_many_more_calls_than_threads_wait_at_once(asgi, partner, method, name):
    partner.script("/api/held", gate := Gate())
    asgi(f"{name}/first")
    with ThreadPoolExecutor(60) as pool:
        calls = [pool.submit(asgi, f"{name}/held?{uuid4()}", method) for _ in range(60)]
        try:
            eventually(lambda: len(partner.sent()) == 61)
            assert requests.get(f"{asgi.web.url}/admin/login/", timeout=30).ok
        finally:
            gate.set()
    assert {it.result().status_code for it in calls} == {200}


def test_an_upload_that_is_cut_off_does_not_reach_the_upstream_as_a_whole_one(asgi, partner):
    head = f"POST /relay/proxy/cut HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Api-Key: {asgi.tokens['ana']}\r\n"
    with socket.create_connection(("127.0.0.1", asgi.web.port)) as client:
        client.sendall(f"{head}Content-Length: 100\r\n\r\nshort".encode())
    asgi("proxy/after")
    assert [it.target for it in partner.sent()] == ["/api/after"]
