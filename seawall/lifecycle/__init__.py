"""Warm-up and graceful shutdown. `inbound`'s applications include both; wrap any other with these."""

from seawall.lifecycle.wrappers import asgi, wsgi

__all__ = ["asgi", "wsgi"]
