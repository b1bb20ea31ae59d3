"""Responses that are finished on the server's event loop, so that waiting for them holds no thread.

Only `inbound.asgi_application` can do that. Under any other entry, a view must do its own waiting.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from django.http import HttpRequest, HttpResponse, HttpResponseBase

from seawall.http.bodies import Source, Stream
from seawall.http.front import FrontResponse, Head
from seawall.telemetry import traces

# Keys of `request.META`.
SUPPORTED = "seawall.can_defer"
BODY_UNREAD = "seawall.body_unread"


@dataclass(slots=True)
class Deferred:
    respond: Callable[[Source], Awaitable[FrontResponse | Stream]]  # It is given the request's body.
    is_read: bool  # A read is cancelled when its client leaves.
    has_own_timeout: bool = False  # Otherwise `server.deadline` applies until the response starts.
    trace: Mapping[str, str] | None = None


class _Placeholder(HttpResponse):
    deferred: Deferred


class Body(Enum):
    LATER = auto()  # The request goes to Django before its body has come, so that a `Deferred` can stream it.


Claim: TypeAlias = Deferred | Body | None
_claimants: list[Callable[[Head], Claim]] = []


def register(claimant: Callable[[Head], Claim]) -> None:
    """Offer `claimant` each request that no front responder has answered. It must never block.

    If it returns a `Deferred`, Django and its middleware never see the request.
    """
    if claimant not in _claimants:
        _claimants.append(claimant)


def claim(head: Head) -> Claim:
    return next(filter(None, (claimant(head) for claimant in _claimants)), None)


def is_supported(request: HttpRequest) -> bool:
    return SUPPORTED in request.META


def placeholder(deferred: Deferred) -> HttpResponse:
    """Return a stand-in response for a view to return. The server runs `deferred` for the real one.

    Headers that middleware puts on the stand-in are added to the real response.

    If middleware replaces it, the deferred work never starts.
    """
    response = _Placeholder(headers={"Cache-Control": "private, no-store"})
    response.deferred, deferred.trace = deferred, traces.headers()
    return response


def behind(response: HttpResponseBase) -> Deferred | None:
    return response.deferred if isinstance(response, _Placeholder) and response.status_code == 200 else None
