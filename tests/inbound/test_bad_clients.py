"""Clients that stall or flood a real server, started as `seawall up` and the Dockerfile start it."""

import resource
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest
import requests

from seawall.processes.descriptors import raise_descriptor_limit
from tests.support.databases import migrated_copy
from tests.support.site import Site
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("bad-clients")

URLS = """
    from django.http import HttpResponse
    from django.urls import path
    urlpatterns = [path("large", lambda request: HttpResponse(bytes(20_000_000)))]
"""


@pytest.fixture(scope="module")
def web(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad-clients")
    raise_descriptor_limit(4096)
    with Site(folder, migrated_copy(request, "sqlite", folder)) as site:
        limit = f"import resource; resource.setrlimit({resource.RLIMIT_NOFILE}, (1024, 1024))"
        site.add_app("files", {"urls.py": URLS, "__init__.py": limit})
        site.configure("""
            server.client_timeout = 3
            upstreams.shop = { url = "http://127.0.0.1:9", relay.callers = ["ana"] }
        """)
        token = site.run("token", "create", "ana").stdout.strip()
        web = site.web("--http=inbound.uvicorn:Protocol", "--no-access-log")
        web.token = token
        yield web


@pytest.fixture
def client(web):
    with ExitStack() as stack:

        def connect(sent=b""):
            opened = stack.enter_context(socket.create_connection(("127.0.0.1", web.port), timeout=30))
            with suppress(ConnectionError):
                opened.sendall(sent)
            return opened

        yield connect


def open_connections(web):
    return sum(
        it.laddr.port == web.port and bool(it.raddr) for it in psutil.Process(web.pid).net_connections("tcp")
    )


def test_clients_that_stall_are_closed(web, client):
    for sent in (
        b"",
        b"GET / HTTP/1.1\r\nHost: loc",
        b"GET /files/large HTTP/1.1\r\nHost: localhost\r\n\r\n",
    ):
        client(sent)
    eventually(lambda: open_connections(web) == 3)
    eventually(lambda: open_connections(web) == 0, 20, every=0.2)


def test_a_thousand_silent_connections_lock_nobody_out(web, client):
    for _ in range(1000):
        client()
    eventually(lambda: "of 384 connections are open" in web.log)
    assert requests.get(f"{web.url}/health/live", timeout=30).status_code == 200


@pytest.mark.parametrize(
    ("size", "end", "status"),
    [(60_000, b"\r\n\r\n", b"200"), (70_000, b"\r\n\r\n", b"431"), (70_000, b"", b"431")],
)
def test_headers_have_a_limit(client, size, end, status):
    assert client(b"GET /health/live HTTP/1.1\r\nX-Large: " + b"x" * size + end).recv(12)[9:] == status


def test_slow_uploads_without_a_token_are_refused_and_hold_up_no_write(web, client):
    head = b"POST %b HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer no\r\nContent-Length: %d\r\n\r\n{"
    assert client(head % (b"/relay/shop/orders", 900_000)).recv(12)[9:] == b"401"
    for path in (b"/admin/login/", b"/relay/shop/orders") * 115:
        client(head % (path, 9))
    stored = requests.post(
        f"{web.url}/relay/shop/orders", b"{}", headers={"Authorization": f"Bearer {web.token}"}, timeout=30
    )
    assert stored.status_code == 202
