import http.client
import os
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests

from tests.support.databases import migrated_copy
from tests.support.servers import CHECKOUT, free_port
from tests.support.site import Site
from tests.support.waiting import eventually

ROOMY = 'threads = 4\nqueue = 4\ndeadline = 60\nmax_body = "4MB"'
HASTY = 'threads = 2\nqueue = 4\ndeadline = "500ms"\nclient_timeout = "500ms"'
STRICT = "client_timeout = 1\nmax_waiting = 1"
KEEP_ALIVE = 2

H2C = "Connection: Upgrade, HTTP2-Settings\nUpgrade: h2c\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\n"
ADD_MIDDLEWARE = 'from django.conf import settings; settings.MIDDLEWARE.append("bodies.urls.inspecting")'
UVICORN_OPTIONS = {
    "uvicorn": [],
    "h11": ["--http", "h11"],
    "protocol": ["--http", "inbound.uvicorn:Protocol", "--timeout-keep-alive", KEEP_ALIVE],
}


def read_response(file):
    """The status and the body of the next response in a socket's file."""
    status, headers = int(file.readline().split()[1]), http.client.parse_headers(file)
    if "Transfer-Encoding" not in headers:
        return status, file.read(int(headers.get("Content-Length", 0)))
    body = b""
    while part := file.read(int(file.readline(), 16) + 2)[:-2]:
        body += part
    return status, body


def start_server(site, server):
    if server == "gunicorn":
        return site.web("--threads", 24, server=server, wait=False)
    if server in UVICORN_OPTIONS:
        return site.web("--lifespan", "on", *UVICORN_OPTIONS[server], wait=False)
    port = free_port()
    command = {
        "granian": ["-m", "granian", "--interface", "asgi", "--port", port, "project.asgi:application"],
        "runserver": [CHECKOUT / "manage.py", "runserver", "--noreload", "--skip-checks", port],
    }[server]
    process = site.start(server, *command)
    process.port, process.url = port, f"http://127.0.0.1:{port}"
    return process


class Web:
    """A running web process that serves `sample_views`."""

    def __init__(self, site, process):
        self.site, self.process = site, process

    def get(self, path, method="GET", **options):
        url = self.process.url + (path if path.startswith("/") else f"/sample/{path}")
        return requests.request(method, url, timeout=30, **options)

    def post(self, path, **options):
        return self.get(path, "POST", **options)

    @property
    def counts(self):
        return Counter(self.get("/front/counts").json())

    def is_up(self):
        with suppress(requests.ConnectionError):
            return self.get("context").ok  # Loads the URLs, and with them the responder.

    def wait_for(self, name, count=1):
        eventually(lambda: self.counts[name] >= count, 20)

    def open(self, gate):
        self.get(f"/front/open?{gate}")

    def send(self, text):
        """A socket on which `text` has been sent, and from which nothing has been read."""
        client = socket.create_connection(("127.0.0.1", self.process.port), timeout=20)
        client.sendall(text.replace("\n", "\r\n").encode("latin-1"))
        return client

    @contextmanager
    def busy(self, gate, threads):
        """Each thread is held by another view, because no view may have them all."""
        with ThreadPoolExecutor(threads) as clients:
            held = [clients.submit(self.get, f"hold{n}?gate={gate}") for n in range(threads)]
            try:
                self.wait_for(gate, threads)
                yield
            finally:
                self.open(gate)
        assert [future.result().text for future in held] == ["done"] * threads


@pytest.fixture(scope="package")
def serve(request, tmp_path_factory, migrated_sqlite):
    """Starts each combination of server and limits once."""
    running = {}

    def start(server, limits):
        if (server, limits) not in running:
            folder = tmp_path_factory.mktemp(server)
            site = Site(folder, migrated_copy(request, "sqlite", folder), redis=False)
            site.configure(f"[server]\n{limits}")
            site.add_app("sample", {"urls.py": Path(__file__).with_name("sample_views.py").read_text()})
            bodies = Path(__file__).with_name("body_views.py").read_text()
            site.add_app("bodies", {"urls.py": bodies, "__init__.py": ADD_MIDDLEWARE})
            (folder / "download.bin").write_bytes(os.urandom(1024 * 1024) * 24)
            web = running[server, limits] = Web(site, start_server(site, server))
            web.process.wait_until(web.is_up)
        return running[server, limits]

    yield start
    for web in running.values():
        web.site.__exit__()


@pytest.fixture(params=["uvicorn", "gunicorn"])
def web(request, serve):
    return serve(request.param, ROOMY)


@pytest.fixture(params=["uvicorn", "gunicorn"])
def hasty_web(request, serve):
    return serve(request.param, HASTY)


@pytest.fixture
def asgi(serve):
    return serve("uvicorn", ROOMY)


@pytest.fixture
def hasty_asgi(serve):
    return serve("uvicorn", HASTY)


@pytest.fixture
def clients():
    with ThreadPoolExecutor(40) as executor:
        yield executor
