"""Real servers that run `report_views`."""

import socket
import uuid
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode

import requests

from tests.support.waiting import eventually

SETTINGS = """
from project.settings import *

MIDDLEWARE = [*MIDDLEWARE, "reports.writing.Middleware"]
DATABASES["second"] = dict(DATABASES["default"])
if "postgresql" in DATABASES["default"]["ENGINE"]:
    pool = {"min_size": 1, "max_size": 1, "timeout": 5}
    DATABASES["second"] |= {"CONN_MAX_AGE": 0, "OPTIONS": {"pool": pool}}
"""


def install(site):
    files = {"urls.py": "report_views.py", "writing.py": "writing_views.py"}
    site.add_app("reports", {name: Path(__file__).with_name(it).read_text() for name, it in files.items()})
    site.write("report_settings.py", SETTINGS)
    site.env |= {"DJANGO_SETTINGS_MODULE": "report_settings", "no_proxy": "*"}


def new_id():
    return uuid.uuid4().hex


class Reports:
    def __init__(self, process, port=None):
        self.process = process
        self.port = port or process.port
        assert self.send("remaining").ok  # Loads the URLs, and with them the responder.

    def send(self, view, method="GET", headers=None, **query):
        url = f"http://127.0.0.1:{self.port}/reports/{view}"
        return requests.request(method, url, params=query, headers=headers, timeout=40)

    @property
    def state(self):
        return Counter(requests.get(f"{self.process.url}/state", timeout=30).json())

    def wait_for(self, step, count=1):
        eventually(lambda: self.state[step] >= count, 20)

    def open(self, gate):
        requests.get(f"{self.process.url}/state?{gate}", timeout=30)

    def groups(self, prefix):
        return self.send("groups", id=prefix).json()

    @contextmanager
    def impatiently(self, view, method="GET", **query):
        """A client that sends a request, and leaves at the end of the block."""
        with closing(socket.create_connection(("127.0.0.1", self.port), timeout=20)) as client:
            head = f"{method} /reports/{view}?{urlencode(query)} HTTP/1.1\r\nHost: localhost\r\n"
            client.sendall(f"{head}Content-Length: 0\r\n\r\n".encode())
            yield
