"""Adds the lifecycle to an ASGI or WSGI application that does not come from `inbound`."""

from collections.abc import Awaitable, Callable
from typing import Any

from seawall.lifecycle import gunicorn, lifespan
from seawall.lifecycle.lifespan import Receive, Send
from seawall.lifecycle.requests import Request, in_progress

Asgi = Callable[[Any, Receive, Send], Awaitable[None]]
Wsgi = Callable[[Any, Any], Any]


def asgi(application: Asgi) -> Asgi:
    """In asgi.py: `application = lifecycle.asgi(get_asgi_application())`."""

    async def with_lifecycle(scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await lifespan.answer(receive, send)
            return
        send = lifespan.begin_request(send)
        in_progress[key := object()] = Request(scope.get("method", scope["type"]), scope.get("path", ""))
        try:
            await application(scope, receive, send)
        finally:
            in_progress.pop(key, None)

    return with_lifecycle


def wsgi(application: Wsgi) -> Wsgi:
    """In wsgi.py: `application = lifecycle.wsgi(get_wsgi_application())`."""
    gunicorn.application_loaded()

    def with_lifecycle(environ: Any, start_response: Any) -> Any:
        gunicorn.begin_request()
        in_progress[key := object()] = Request(environ["REQUEST_METHOD"], environ.get("PATH_INFO", ""))
        try:
            return application(environ, start_response)
        finally:
            in_progress.pop(key, None)

    return with_lifecycle
