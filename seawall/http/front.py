"""Answers given in front of Django, under ASGI and WSGI alike, without taking a request thread.

No middleware sees these requests: not the host check, the SSL redirect or authentication.
"""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from seawall.telemetry import series
from seawall.telemetry.counters import counters

logger = logging.getLogger("seawall.front")


@dataclass(slots=True)
class Head:
    """A request without its body."""

    method: str
    scheme: str  # As the server saw it: `SECURE_PROXY_SSL_HEADER` is not applied.
    path: str  # Decoded, with the script name: Django's `request.path`.
    query: str  # Still encoded, without the question mark.
    headers: Mapping[str, str]  # Lower-case names, and the values that Django would see.
    script_name: str = ""
    raw_path: str = ""  # As it was sent, in which `%2F` is not `/`. Empty if the server does not say.
    hidden_headers: tuple[tuple[str, str], ...] = ()  # With _ in their names, so Django would not see them.
    # A responder may leave its findings here, for the claimant that its app has registered with `deferred`.
    note: Any = None


@dataclass(slots=True)
class FrontResponse:
    """A whole response. Its headers are sent as they are, so they include Content-Length.

    Nothing changes an answer, so one may serve many requests. The body is left out for HEAD.
    """

    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


Responder = Callable[[Head], FrontResponse | Future[FrontResponse] | None]

_responders: dict[Responder, str] = {}  # Each responder maps to the name of the counter for its answers.


def register(responder: Responder) -> None:
    """Offer every request to `responder`. Call this from `AppConfig.ready`.

    A responder runs on the server's event loop, so it never blocks. It returns None for a request that
    is not its own. A future may be shared between requests, and is waited for until `server.deadline`.
    """
    global _responders
    app = responder.__module__.partition(".")[0]
    _responders = _responders | {responder: series.name_of("front.answered", [("app", app)])}


def respond(head: Head) -> FrontResponse | Future[FrontResponse] | None:
    """The first response that a responder gives. None means that the request goes on to Django."""
    for responder in _responders:
        try:
            answer = responder(head)
        except Exception:
            logger.exception("A responder failed; Django answers in its place")
        else:
            if answer is not None:
                counters().add(_responders[responder])
                return answer
    return None
