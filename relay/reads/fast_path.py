"""Serves cache hits before Django runs, when both the token and the entry are in this process's memory.

Every other request, including any that would be refused, falls through to the view.
"""

from collections.abc import Mapping
from urllib.parse import unquote

from django.conf import settings
from django.http import HttpRequest

from relay import headers, targets
from relay.access import access_of
from relay.errors import Refusal
from relay.reads import fetching
from relay.responses import SECURITY_HEADERS
from relay.throttle import throttle
from seawall import identities
from seawall.config.relay import READS
from seawall.http import front
from seawall.processes.state import per_process
from seawall.telemetry import request_ids

MAX_ORIGINS = 100
MAX_BODY_SIZE = 256 * 1024  # Larger bodies are left to Django, which sends them at the client's pace.

# A request with one of these headers needs the middleware, or has a body to read.
_FOR_DJANGO = ("origin", "content-length", "transfer-encoding")

# The relay's URL prefix, for each scheme and host with which a request has passed the middleware. Only those
# are served here, so the host check and the SSL redirect cannot be bypassed.
_mounts: per_process[dict[tuple[str | None, ...], str]] = per_process(dict)


def record_mount(request: HttpRequest, upstream: str, path: str) -> None:
    """Record the scheme, host and URL prefix of a request that the view has authenticated."""
    mounts, scope = _mounts(), getattr(request, "scope", None)
    scheme = scope.get("scheme", "http") if scope else request.META.get("wsgi.url_scheme", "http")
    origin = _origin(scheme, request.headers)
    if origin not in mounts and identities.recognise(request.headers.get("authorization", "")):
        if len(mounts) >= MAX_ORIGINS:
            mounts.clear()
        mounts[origin] = request.path.removesuffix(upstream + path)


def respond(head: front.Head) -> front.FrontResponse | None:
    mounts = _mounts.value
    if not mounts or head.method not in READS or "authorization" not in head.headers:
        return None
    mount = mounts.get(_origin(head.scheme, head.headers))
    if mount is None or not head.raw_path.startswith(mount) or unquote(head.raw_path) != head.path:
        return None
    if any(name in head.headers for name in _FOR_DJANGO):
        return None
    try:
        return _hit(head, head.raw_path.removeprefix(mount))
    except Refusal:
        return None


def _hit(head: front.Head, rest: str) -> front.FrontResponse | None:
    user = identities.recognise(head.headers["authorization"])
    if user is None or "#" in rest or "#" in head.query:
        return None
    upstream, slash, path = rest.partition("/")
    access = access_of(user, upstream)
    route = access.route
    if not route.relay.answer_in_front:
        return None
    target = targets.clean((slash + path).encode("latin-1"), head.query.encode("latin-1"))
    access.check(head.method, target)
    read = fetching.from_memory(route, target, headers.to_upstream(route, head.headers, headers.ON_READS))
    # `relocated` needs the script prefix, which only a request inside Django has.
    if read is None or len(read.response.body) > MAX_BODY_SIZE or "location" in read.response.headers:
        return None
    if not throttle().try_acquire(access):
        return None
    status, response_headers, body = read.for_caller(route, target, head.headers)
    response_headers |= SECURITY_HEADERS
    response_headers.setdefault("x-request-id", request_ids.adopt(head.headers.get("x-request-id")))
    if status not in (204, 304):
        response_headers["content-length"] = str(len(body))
    encoded = [(name.title().encode(), value.encode("latin-1")) for name, value in response_headers.items()]
    return front.FrontResponse(status, encoded, body)


def _origin(scheme: str, sent: Mapping[str, str]) -> tuple[str | None, ...]:
    secure = settings.SECURE_PROXY_SSL_HEADER
    proxied = sent.get(secure[0].removeprefix("HTTP_").replace("_", "-").lower()) if secure else None
    return scheme, proxied, sent.get("host"), sent.get("x-forwarded-host")
