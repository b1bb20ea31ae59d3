"""How far a 60 MB write, or a 60 MB answer to one, raises the peak memory of each process. It needs Linux."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psycopg
import requests

from benchmarks import servers
from benchmarks.measuring import Target, figure
from outbound.testing import Reply, Upstream
from tests.relay.deployment import sender_of, start_worker
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

SIZE = 60 * 1024**2
CONFIGURATION = """
    [upstreams.shop]
    url = "{url}"
    attempt_timeout = 60
    total_timeout = 60

    [upstreams.shop.relay]
    callers = ["storefront"]
    rewrite_urls = true
    max_response_size = "64MB"
    delivery.max_body_size = "64MB"
"""
UNFINISHED = "SELECT count(*) FROM seawall_relay_delivery WHERE state != 'delivered'"


def _memory(pid):
    """The peak RSS, and the shared memory that is part of the RSS now."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return [int(fields[name].split()[0]) * 1024 for name in ("VmHWM", "RssShmem")]


class _Growth:
    """Watches a changing set of processes, since a connection's backend may come and go with a request."""

    def __init__(self, processes):
        self._processes, self._first, self._last = processes, {}, {}
        for process in processes():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # This resets the peak.
        self.sample()

    def sample(self):
        for process in self._processes():
            with suppress(OSError, KeyError):  # It has ended.
                self._last[process.pid] = _memory(process.pid)
                self._first.setdefault(process.pid, self._last[process.pid])

    def most(self):
        """The most that any one has grown by, in bodies: in all, and without shared memory."""
        grown = [
            [(now - first) / SIZE for now, first in zip(last, self._first[pid], strict=True)]
            for pid, last in self._last.items()
        ]
        return max(peak for peak, _ in grown), max(peak - shared for peak, shared in grown)


def _json(link):
    rows = (b'{"id":%d,"v":"%s"},' % (n, os.urandom(40).hex().encode()) for n in range(SIZE // 100))
    return (b'["%s",' % link.encode() + b"".join(rows))[: SIZE - 1].ljust(SIZE - 1) + b"]"


def _form(_):
    return b"--edge\r\n\r\n" + os.urandom(SIZE - 22) + b"\r\n--edge--\r\n"


# The server, the content type, the body for a given URL of the relay, and the size of the answer.
CASES = {
    "JSON": (servers.uvicorn, "application/json", lambda _: _json("none"), 0),
    "JSON with a URL to rewrite": (servers.uvicorn, "application/json", _json, 0),
    "a form, through the Django view": (servers.gunicorn, "multipart/form-data; boundary=edge", _form, 0),
    "a large answer": (servers.uvicorn, "application/json", lambda _: b"{}", SIZE),
}


def _measure(postgres, serve, kind, make_body, answer_size):
    with (
        Upstream() as upstream,
        servers.site_with({"urls.py": "urlpatterns = []"}, postgres.create_database()) as site,
    ):
        site.configure(CONFIGURATION.format(url=upstream.url))
        upstream.script("/small", Reply(200))
        upstream.script("/large", Reply(200, os.urandom(answer_size)))
        token = site.run("token", "create", "storefront").stdout.strip()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
        worker, mount = start_worker(site), f"{serve(site)}/relay/shop"
        web = site.processes[-1]
        with psycopg.connect(site.database_url, autocommit=True) as database:

            def deliver(path, body):
                requests.post(mount + path, body, headers=headers, timeout=60).raise_for_status()
                eventually(lambda: database.execute(UNFINISHED).fetchone() == (0,), 90, every=0.1)

            deliver("/small", b"{}")  # It opens the connections, and imports what sending needs.
            sender = sender_of(worker)
            growths = {
                "web process": _Growth(web.survivors),
                "sender": _Growth(lambda: [sender]),
                "PostgreSQL": _Growth(postgres.process.survivors),
            }
            with ThreadPoolExecutor(1) as pool:
                delivering, is_over = pool.submit(deliver, "/large", make_body(f"{mount}/orders")), False
                while not is_over:
                    is_over = bool(wait([delivering], 0.01).done)
                    for growth in growths.values():
                        growth.sample()
            delivering.result()
            return {name: growth.most() for name, growth in growths.items()}


def run():
    with PostgresServer() as postgres:
        for case, arguments in CASES.items():
            grown = _measure(postgres, *arguments)
            for name, (peak, _) in grown.items():
                yield Target(f"{case}: {name}, in bodies", peak, at_most=3)
            yield figure(f"{case}: PostgreSQL without its shared buffers", f"{grown['PostgreSQL'][1]:.2f}")
