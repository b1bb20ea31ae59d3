"""Keeps a permit for as long as its response streams, and no longer than its request."""

import threading
from collections.abc import Callable
from typing import Any

from django.core.signals import request_finished

from seawall.internals.django import resource_closers


class _Open(threading.local):
    def __init__(self) -> None:
        self.streams: list[tuple[Any, Callable[[], None]]] = []


_open = _Open()


def release_after(response: Any, release: Callable[[], None]) -> None:
    """`release` must be safe to call twice."""
    resource_closers(response).append(release)
    # Django never closes a response that middleware has replaced, nor, in its own ASGI application, one
    # whose client has left. It does send this signal, on the thread that ran the layers.
    request_finished.connect(_release_the_unclosed)
    _open.streams.append((response, release))


def _release_the_unclosed(**_: Any) -> None:
    while _open.streams:
        response, release = _open.streams.pop()
        if release in resource_closers(response):  # A file or an async stream takes the closers with it.
            release()
