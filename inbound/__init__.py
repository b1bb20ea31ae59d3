"""Stops work for callers who have left, and sheds what cannot be served."""

import django

from inbound.deadlines import cancel_on_disconnect, deadline
from inbound.idempotency.decorator import idempotent
from inbound.limits.decorator import concurrency_limit
from inbound.server.asgi import Application, AsgiApplication
from inbound.server.wsgi import WsgiApplication

__all__ = [
    "asgi_application",
    "cancel_on_disconnect",
    "concurrency_limit",
    "deadline",
    "idempotent",
    "wsgi_application",
]


def asgi_application(*, websocket: Application | None = None) -> AsgiApplication:
    """Set Django up and return the application for uvicorn, in place of `get_asgi_application()`.

    `websocket` is an ASGI application for WebSockets, such as a router of Channels.
    """
    django.setup(set_prefix=False)
    return AsgiApplication(with_lifecycle=True, websocket=websocket)


def wsgi_application() -> WsgiApplication:
    """Set Django up and return the application for gunicorn, in place of `get_wsgi_application()`."""
    django.setup(set_prefix=False)
    return WsgiApplication(with_lifecycle=True)
