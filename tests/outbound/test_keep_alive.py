"""A server closes idle connections, and news of that takes half a round trip to arrive."""

import queue
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import requests

from outbound import session, testing
from outbound.testing import Reply
from outbound.wire import keep_alive
from seawall.config import config
from seawall.errors import ConfigError

pytestmark = pytest.mark.slow

ONE_WAY = 0.15


class SlowNetwork(socketserver.ThreadingTCPServer):
    """Forwards to a loopback port. Data and closes arrive ONE_WAY seconds late in both directions."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port = port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def finish_request(self, near, _):
        with socket.create_connection(("127.0.0.1", self.port)) as far, ThreadPoolExecutor(4) as pool:
            for source, destination in [(near, far), (far, near)]:
                source.settimeout(10)
                in_transit = queue.SimpleQueue()
                pool.submit(self.receive, source, in_transit)
                pool.submit(self.deliver, in_transit, destination)

    def receive(self, source, in_transit):
        with suppress(OSError):
            while data := source.recv(65536):
                in_transit.put((time.monotonic() + ONE_WAY, data))
        in_transit.put((time.monotonic() + ONE_WAY, b""))

    def deliver(self, in_transit, destination):
        for due, data in iter(in_transit.get, None):
            time.sleep(max(0, due - time.monotonic()))
            if not data:
                destination.shutdown(socket.SHUT_WR)
                return
            destination.sendall(data)


@pytest.fixture
def second_calls(upstream, settings, monkeypatch):
    """Calls twice for each of several pauses, on a connection of its own. Returns how each second call ends.

    The server closes a connection after one idle second, so the pauses from 0.7 s to 1 s meet its close.
    """
    monkeypatch.setattr(testing._Handler, "timeout", 1)
    pauses = {f"api{number}": pause for number, pause in enumerate([0.6, 0.75, 0.8, 0.85, 0.9, 0.95, 1.1])}

    def second_calls(method, stream=False, **policy):
        def call_twice(name):
            first = session(name).request(method, "/", stream=stream)
            time.sleep(pauses[name])
            assert first.text == "ok"
            try:
                return session(name).request(method, "/").status_code
            except requests.RequestException as error:
                return type(error).__name__

        each = {"url": network.url, "retry": False, **policy}
        settings.SEAWALL = {"upstreams": dict.fromkeys(pauses, each)}
        config()
        with ThreadPoolExecutor(len(pauses)) as pool:
            return list(pool.map(call_twice, pauses))

    with SlowNetwork(upstream.port) as network:
        threading.Thread(target=network.serve_forever, args=[0.005], daemon=True).start()
        yield second_calls
        network.shutdown()


@pytest.mark.parametrize("stream", [False, True], ids=["read at once", "read late"])
def test_no_write_meets_the_close_of_an_idle_connection(upstream, second_calls, stream):
    upstream.script("/", Reply(body="ok"))
    assert second_calls("POST", stream) == [200] * 7
    assert len(upstream.calls()) == 14


def test_no_read_meets_a_close_that_the_server_announced(upstream, second_calls):
    upstream.script("/", Reply(body="ok", headers={"keep-alive": "max=9, Timeout = 1"}))
    assert second_calls("GET") == [200] * 7


def test_an_announced_timeout_overrides_a_longer_setting(upstream, second_calls):
    upstream.script("/", Reply(body="ok", headers={"Keep-Alive": "timeout=1"}))
    assert second_calls("POST", max_idle_before_write=60) == [200] * 7


@pytest.mark.parametrize(("setting", "opened"), [(0, 2), ("1m", 1)])
def test_the_setting_limits_reuse_by_writes_alone(upstream, configure, setting, opened):
    configure(max_idle_before_write=setting)
    upstream.script("/", Reply(headers={"Keep-Alive": "timeout=600"}))
    session("api").get("/"), session("api").get("/")
    assert upstream.connections == 1
    session("api").post("/")
    assert upstream.connections == opened


def test_an_announced_timeout_holds_for_its_own_connection_alone(upstream):
    upstream.script("/", Reply(headers={"Keep-Alive": "timeout=0"}), Reply())
    for _ in range(3):
        session("api").get("/")
    assert upstream.connections == 2


def test_a_negative_setting_is_refused(configure):
    configure(max_idle_before_write=-1)
    with pytest.raises(ConfigError, match="max_idle_before_write"):
        config()


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("timeout=5", 4),
        ("timeout=1", 0.5),
        ("timeout=0", 0),
        ("max=100,TIMEOUT\t=  5 ", 4),
        ('timeout="2.5"; max=3', 1.5),
        ("timeout=5 max=3", 4),
        ("timeout=60, timeout=5", 4),
        ("timeout=soon, timeout=5", 4),
        *[(nonsense, None) for nonsense in ["", "5", "max=5", "timeout=", "timeout=-1", "timeout=nan"]],
        *[(nonsense, None) for nonsense in ["timeout=1e3", "timeout=5x", "x-timeout=5", "timeout=\xb2"]],
    ],
)
def test_a_keep_alive_header_is_read_in_any_spelling_and_nonsense_is_ignored(header, seconds):
    assert keep_alive.max_idle_for(header) == seconds
