"""Each server's application, called in this process as its server would call it."""

import asyncio
from typing import NamedTuple

from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.test import RequestFactory

from inbound.server.asgi import AsgiApplication
from inbound.server.wsgi import WsgiApplication

APPLICATIONS = {
    "asgi": AsgiApplication,
    "wsgi": WsgiApplication,
    "stock asgi": ASGIHandler,
    "stock wsgi": WSGIHandler,
}


class Reply(NamedTuple):
    status: int
    body: bytes


def call(server, method, target, **headers):
    """An ASGI client leaves after the first part of a streamed response."""
    application = APPLICATIONS[server]()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if "asgi" in server:
        return asyncio.run(_asgi(application, method, target, headers))
    environ = RequestFactory().generic("GET", target).environ | {"REQUEST_METHOD": method}
    for name, value in headers.items():
        environ[("" if name == "content-type" else "HTTP_") + name.upper().replace("-", "_")] = value
    started = []
    parts = application(environ, lambda status, headers: started.append(status))
    try:
        return Reply(int(started[0][:3]), b"".join(parts))
    finally:
        getattr(parts, "close", bool)()


async def _asgi(application, method, target, headers):
    path, _, query = target.partition("?")
    scope = {"type": "http", "method": method, "path": path, "query_string": query.encode()}
    scope["headers"] = [(b"host", b"testserver"), *((it.encode(), headers[it].encode()) for it in headers)]
    incoming, sent = asyncio.Queue(), []
    incoming.put_nowait({"type": "http.request"})

    async def send(message):
        sent.append(message)
        if message.get("more_body"):
            incoming.put_nowait({"type": "http.disconnect"})

    await application(scope, incoming.get, send)
    return Reply(sent[0]["status"], b"".join(message.get("body", b"") for message in sent))
