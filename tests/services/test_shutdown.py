"""Real servers, from their start to their exit."""

import os
import signal
import socket
import time

import pytest
import requests
from gunicorn.config import Config

from seawall.lifecycle.gunicorn import _warn_of_conflicts
from tests.services.conftest import get, probe
from tests.support.servers import CHECKOUT
from tests.support.waiting import eventually

SERVERS = {
    "uvicorn": ("uvicorn", [], 1),
    "uvicorn with workers": ("uvicorn", ["--workers", 2], 2),
    "gunicorn": ("gunicorn", [], 1),
    "gunicorn with preload": ("gunicorn", ["--preload", "--workers", 2], 2),
}
CLEAN = (0, -signal.SIGTERM)  # Once it has finished, uvicorn ends itself with the signal that it got.


def start(works, name):
    server, arguments, workers = SERVERS[name]
    web = works.site.web(*arguments, server=server, wait=False)
    web.workers = workers
    return web


@pytest.mark.parametrize("name", ["uvicorn", "uvicorn with workers", "gunicorn with preload"])
def test_a_server_warms_up_serves_drains_and_stops_in_order(works, clients, name):
    works.site.configure("server = { drain_delay = 2, shutdown_timeout = 30 }")
    works.set("cold", "hold", "blocked")
    web = start(works, name)
    pids = works.wait_for("warming", web.workers)  # No request has come yet.
    assert (web.pid in pids) == (name == "uvicorn")
    web.wait_until(lambda: probe(web, "live") == 200)
    assert (probe(web, "startup"), probe(web, "ready")) == (503, 503)
    assert not works.pids("first started")

    works.clear("cold")
    works.wait_for("last started", web.workers)
    eventually(lambda: (probe(web, "startup"), probe(web, "ready")) == (200, 200))
    held = clients.submit(get, web, "/works/hold/politely")
    (holder,) = works.wait_for("holding politely")
    assert get(web, "/works/put/early").ok

    web.send_signal(signal.SIGTERM)
    web.wait_until(lambda: web.log.count("No longer ready") == web.workers)
    assert (probe(web, "ready"), probe(web, "live")) == (503, 200)
    late = get(web, "/works/put/late")
    assert late.ok
    if "uvicorn" in name:
        assert late.headers["Connection"] == "close"
        web.wait_for_log("Waiting for connections to close")
    if name == "uvicorn":
        assert probe(web, "live") is None
    assert holder not in works.pids("last stopped")

    works.clear("hold")
    assert held.result().text == "done"
    works.wait_for("last stopped", web.workers)
    assert int(late.text) not in works.pids("first stopped")  # The channel comes between the two.
    works.clear("blocked")
    assert web.wait() in CLEAN
    assert len(works.pids("stored early")) == len(works.pids("stored late")) == 1
    for pid in pids:
        story = [what for what in works.story(pid) if not what.startswith(("stored", "h"))]
        assert story[:2] == ["warming", "warm"]
        assert story[4:] == ["last stopped", "first stopped"]
    assert web.log.count("Stopped in") == web.workers
    assert "ERROR" not in web.log
    eventually(lambda: not web.survivors())


def test_what_overruns_is_cancelled_then_named_and_left_behind(works, clients):
    works.site.configure("server.shutdown_timeout = 5")
    works.set("hold", "stubborn", "blocked")
    uvicorn, gunicorn = servers = [start(works, "uvicorn"), start(works, "gunicorn")]
    works.wait_for("last started", 2)
    calls = {}
    for web in servers:
        web.wait_until(lambda web=web: probe(web, "startup") == 200)
        calls[web] = [
            clients.submit(get, web, f"/works/{it}") for it in ("hold/politely", "hold/deaf", "stream")
        ]
        assert all(get(web, f"/works/put/{number}").ok for number in range(3))
    download = clients.submit(get, uvicorn, "/works/download")
    upload = socket.create_connection(("127.0.0.1", uvicorn.port), timeout=60)
    upload.sendall(b"POST /works/upload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nhalf")
    works.wait_for("downloading")
    for what in ("holding politely", "holding deaf", "streaming"):
        works.wait_for(what, 2)

    began = time.monotonic()
    gunicorn.send_signal(signal.SIGTERM)
    assert uvicorn.stop() == 1
    gunicorn.wait()
    assert 4 < time.monotonic() - began < 5 + 3
    assert "exited with code 1" in gunicorn.log
    for web, (polite, deaf, stream) in calls.items():
        assert polite.result().status_code == 503
        assert isinstance(deaf.exception(), requests.ConnectionError)
        assert isinstance(stream.exception(), requests.exceptions.ChunkedEncodingError)
        assert "GET /works/stream" in web.wait_for_log("Out of time, so cancelling .*")[0]
        assert "any longer for the service works.last, GET /works/hold/deaf\n" in web.log
        assert "works.notes still held 3 items" in web.log
    assert len(works.pids("first stopped")) == 2
    with upload:
        assert upload.recv(100).startswith(b"HTTP/1.1 503")
    assert isinstance(download.exception(), requests.exceptions.ChunkedEncodingError)
    named = uvicorn.wait_for_log("Out of time, so cancelling (.*)")[1].split(", ")
    assert {"POST /works/upload", "GET /works/download", "GET /works/stream"} <= set(named)


@pytest.mark.parametrize(
    ("name", "second"),
    [("uvicorn", signal.SIGTERM), ("uvicorn with workers", signal.SIGINT), ("gunicorn", signal.SIGINT)],
)
def test_a_second_signal_stops_at_once(works, name, second):
    works.site.configure("server = { drain_delay = 100, shutdown_timeout = 200 }")
    web = start(works, name)
    pids = works.wait_for("last started", web.workers)
    web.wait_until(lambda: probe(web, "startup") == 200)
    # As systemd does it. Each worker then hears again from its parent, which is no second signal.
    os.killpg(web.pid, signal.SIGTERM)
    web.wait_until(lambda: web.log.count("No longer ready") == web.workers)
    if name == "uvicorn with workers":
        web.wait_until(lambda: web.log.count("Terminated child process") == web.workers)
    if name == "gunicorn":
        assert "Raise --graceful-timeout" in web.log
    time.sleep(0.2)  # Sooner, it would count as an echo of the first.
    if name == "gunicorn":
        os.kill(pids[0], signal.SIGTERM)  # Its master repeats this during a reload.
    assert probe(web, "ready") == 503
    assert "second signal" not in web.log

    os.killpg(web.pid, second)
    web.wait(timeout=10)
    assert web.log.count("A second signal") == web.workers


def test_a_service_that_dies_stops_its_process_with_a_failure(works):
    alone = works.site.start("services", CHECKOUT / "manage.py", "services", "--skip-checks")
    web, gunicorn = start(works, "uvicorn"), start(works, "gunicorn")
    (worker,) = set(works.wait_for("last started", 3)) - {alone.pid, web.pid}
    works.set("die")
    eventually(lambda: {alone.pid, web.pid, worker} <= set(works.pids("first stopped")), 60)
    works.clear("die")
    for process in (alone, web):
        assert process.wait() == 1
        assert "works.first died: ValueError: the boiler burst. This process stops." in process.log
        assert "Stopped in" in process.log
        assert process.pid in works.pids("last stopped")
    gunicorn.wait_for_log(rf"pid:{worker}\) exited with code 1")
    gunicorn.wait_until(lambda: probe(gunicorn, "ready") == 200)
    assert int(get(gunicorn, "/works/put/again").text) != worker


@pytest.mark.parametrize(
    ("bind", "delay", "warns"), [("unix:web.sock", 5, True), ("unix:web.sock", 0, False), (":80", 5, False)]
)
def test_a_drain_delay_on_a_unix_socket_of_gunicorn_is_warned_of(settings, caplog, bind, delay, warns):
    settings.SEAWALL = {"server": {"drain_delay": delay}}
    options = Config()
    options.set("bind", bind)
    _warn_of_conflicts(options)
    assert ("removes its Unix socket" in caplog.text) == warns
