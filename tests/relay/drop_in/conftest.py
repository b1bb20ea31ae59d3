"""One site for the package. Each upstream is the same scripted server, with other settings."""

from types import SimpleNamespace

import pytest
import requests

from outbound.testing import Upstream
from tests.support.databases import migrated_copy
from tests.support.site import Site

PARTNER_KEY = "partner-key"
UPSTREAMS = {
    "proxy": 'mode = "proxy"',
    "hooks": 'mode = "proxy"',
    "cached": 'mode = "proxy", read_ttl = 600, paths = { "/search" = { writes = "read" } }',
    "hasty": 'mode = "proxy", idle_timeout = 1',
    "durable": 'paths = { "/now" = { writes = "direct" }, "/nonce" = { read_ttl = 0 } }',
}


@pytest.fixture(scope="package")
def running(request, tmp_path_factory, migrated_sqlite):
    folder = tmp_path_factory.mktemp("relay")
    with Upstream() as partner, Site(folder / "site", migrated_copy(request, "sqlite", folder)) as site:
        tables = [
            f"""[upstreams.{name}]
            url = "{partner.url}/api{"/" if name == "hooks" else ""}"
            headers = {{ Authorization = "Bearer {PARTNER_KEY}" }}
            retry = {{ delay = 0 }}
            total_timeout = {2 if name == "hasty" else 20}
            relay = {{ callers = ["ana", "ben"], {relay} }}"""
            for name, relay in UPSTREAMS.items()
        ]
        site.configure("\n".join(["[server]\nthreads = 4", *tables]))
        tokens = {name: site.run("token", "create", name).stdout.strip() for name in ("ana", "ben")}
        webs = {server: site.web(server=server) for server in ("uvicorn", "gunicorn")}
        yield SimpleNamespace(partner=partner, site=site, tokens=tokens, webs=webs)


class Relay:
    def __init__(self, running, server):
        self.site, self.web, self.tokens = running.site, running.webs[server], running.tokens

    def url(self, name="proxy"):
        return f"{self.web.url}/relay/{name}"

    def __call__(self, target, method="GET", caller="ana", headers=None, **options):
        sent = {"Authorization": f"Bearer {self.tokens[caller]}"} | (headers or {})
        url = self.url(target)
        return requests.request(method, url, headers=sent, timeout=30, allow_redirects=False, **options)


@pytest.fixture(params=["uvicorn", "gunicorn"])
def relay(request, running):
    return Relay(running, request.param)


@pytest.fixture
def asgi(running):
    return Relay(running, "uvicorn")


@pytest.fixture
def partner(running):
    """Its method `sent` gives the requests of this test alone. None of them may have a caller's token."""
    partner, before = running.partner, len(running.partner.calls())
    partner.sent = lambda: partner.calls()[before:]
    yield partner
    for request in partner.sent():
        assert not any(token in f"{request.target} {request.headers}" for token in running.tokens.values())
