"""Notices the writes that a view makes through libraries which know nothing of the cancellation.

Seawall cannot interrupt such a call. But if it did not notice one, it could stop the view just after it,
before the view has recorded the result.
"""

import re
import smtplib  # noqa: F401  Django imports it only when it sends the first email, which is too late to notice.
import sys
import threading
from collections.abc import Callable
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from django.db.backends.utils import CursorWrapper

from inbound.control import SAFE_METHODS
from seawall.sql import commits

_COPY_OUT = re.compile(r"\bto\s+stdout\b", re.I)


def _always(*_: Any, **__: Any) -> bool:
    return True


def _is_unsafe_method(client: object, method: str, *_: Any, **__: Any) -> bool:
    # `outbound` builds on two of these libraries, and knows better which of its calls are writes.
    return method.upper() not in SAFE_METHODS and not hasattr(client, "reports_own_writes")


def _is_unsafe_request(client: object, *args: Any, **kwargs: Any) -> bool:
    request = args[0] if args else kwargs.get("request") or kwargs["req"]
    return _is_unsafe_method(client, request.method)


def _copies_in(_: object, *args: Any, **kwargs: Any) -> bool:
    return _COPY_OUT.search(str(args[0] if args else kwargs)) is None


class _Method(NamedTuple):
    owner: str
    name: str
    is_write: Callable[..., bool] = _always  # It takes the arguments of the method.


# Django's execute wrappers do not see these. A cursor's wrapper hands most of them to the driver's cursor.
_CURSOR_METHODS = [
    _Method("CursorWrapper", "callproc"),
    _Method("CursorWrapper", "executescript"),
    _Method("CursorWrapper", "copy_from"),
    _Method("CursorWrapper", "copy", _copies_in),
    _Method("CursorWrapper", "copy_expert", _copies_in),
]
_HTTPX_METHODS = [
    _Method("HTTPTransport", "handle_request", _is_unsafe_request),
    _Method("AsyncHTTPTransport", "handle_async_request", _is_unsafe_request),
]
_unwatched = {
    "http.client": [_Method("HTTPConnection", "putrequest", _is_unsafe_method)],  # requests, urllib, boto3
    "httpx": _HTTPX_METHODS,
    "httpx2": _HTTPX_METHODS,
    "aiohttp": [_Method("BaseConnector", "connect", _is_unsafe_request)],
    "smtplib": [_Method("SMTP", "data")],
    "kombu": [_Method("Producer", "publish")],  # Celery
    "django.db.backends.utils": _CURSOR_METHODS,
    "django.db.backends.postgresql.base": [
        _Method("CursorDebugWrapper", "copy", _copies_in),
        _Method("CursorDebugWrapper", "copy_expert", _copies_in),
    ],
}
_lock = threading.Lock()


def watch_imported() -> None:
    """Call this before each view. Importing all of the libraries in advance would slow every start."""
    for name in filter(sys.modules.__contains__, list(_unwatched)):
        with _lock:
            methods, module = _unwatched.get(name, []), sys.modules[name]
            if all(hasattr(module, each.owner) for each in methods):  # Or else it is still being imported.
                for method in methods:
                    _watch(getattr(module, method.owner), method)
                _unwatched.pop(name, None)


def _watch(owner: type, method: _Method) -> None:
    if original := vars(owner).get(method.name):
        setattr(owner, method.name, _reporting(original, method))
    elif owner is CursorWrapper:
        # As a property, it is still missing from the cursors of a driver that has no such method.
        def delegated(wrapper: Any) -> Any:
            bound = getattr(wrapper.cursor, method.name)
            return partial(_reporting(lambda _, *args, **kwargs: bound(*args, **kwargs), method), wrapper)

        setattr(owner, method.name, property(delegated))


def _reporting(original: Any, method: _Method) -> Any:
    def report(*args: Any, **kwargs: Any) -> None:
        if (listener := commits.waiting_listener()) and method.is_write(*args, **kwargs):
            listener.committing()

    def call(*args: Any, **kwargs: Any) -> Any:
        report(*args, **kwargs)
        return original(*args, **kwargs)

    async def async_call(*args: Any, **kwargs: Any) -> Any:
        report(*args, **kwargs)
        return await original(*args, **kwargs)

    return wraps(original)(async_call if iscoroutinefunction(original) else call)
