"""The three ways to call an upstream from Python, behind one small interface."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import httpx
import pytest

import outbound
from outbound.testing import Reply


class Caller:
    def __init__(self, kind):
        self.kind = kind

    def __call__(self, method="GET", url="/", body=None, headers=None, name="api", **overrides):
        """Make one call and follow its redirects."""
        if self.kind == "async_transport":
            return asyncio.run(self._async(method, url, body, headers, name, **overrides))
        if self.kind == "session":
            return outbound.session(name, **overrides).request(method, url, data=body, headers=headers)
        with httpx.Client(transport=outbound.transport(name, **overrides), timeout=None) as client:
            return client.request(method, url, content=body, headers=headers, follow_redirects=True)

    def at_once(self, count, **options):
        """Make calls side by side, and return each one's response or error."""
        if self.kind == "async_transport":

            async def gather():
                calls = (self._async(**options) for _ in range(count))
                return await asyncio.gather(*calls, return_exceptions=True)

            return asyncio.run(gather())
        with ThreadPoolExecutor(count) as pool:
            futures = [pool.submit(self, **options) for _ in range(count)]
        return [future.exception() or future.result() for future in futures]

    def in_turn(self, *calls):
        """Make calls that share their connections, and return each one's response or error."""

        async def each():
            return [(await asyncio.gather(self._async(**it), return_exceptions=True))[0] for it in calls]

        if self.kind == "async_transport":
            return asyncio.run(each())
        return [self.at_once(1, **options)[0] for options in calls]

    def stream(self, *parts):
        """A body that can be read only once."""

        async def each():
            for part in parts:
                yield part

        return each() if self.kind == "async_transport" else iter(parts)

    async def _async(self, method="GET", url="/", body=None, headers=None, name="api", **overrides):
        transport = outbound.async_transport(name, **overrides)
        async with httpx.AsyncClient(transport=transport, timeout=None) as client:
            return await client.request(method, url, content=body, headers=headers, follow_redirects=True)


every_caller = pytest.mark.parametrize(
    "call", [pytest.param(Caller(kind), id=kind) for kind in ("session", "transport", "async_transport")]
)


class Issuer:
    """A token endpoint's script. Its method `guard` is the script of an API that accepts its tokens."""

    def __init__(self, server, expires_in=3600, keeps_one=False):
        self.settings = {
            "token_url": f"{server.url}/token",
            "client_id": str(uuid4()),  # A stored token may outlive its test.
            "client_secret": "cl13nt-s3cret",
        }
        self.expires_in, self.issued, self.revoked = expires_in, [], set()
        self.keeps_one = keeps_one
        server.script("/token", self)

    def __call__(self, _):
        if self.keeps_one:
            self.revoke()
        self.issued.append(f"access-t0ken-{len(self.issued) + 1}")
        return Reply(json={"access_token": self.issued[-1], "expires_in": self.expires_in})

    def revoke(self):
        self.revoked.update(self.issued)

    def guard(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return Reply(200, token) if token in self.issued and token not in self.revoked else Reply(401)
