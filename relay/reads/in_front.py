"""Hits, answered in front of Django from what this process has in memory: the token and the entry.

Whatever is not certain here, a refusal included, is left to the view.
"""

from collections.abc import Mapping
from urllib.parse import unquote

from django.conf import settings
from django.http import HttpRequest

from relay import headers, targets
from relay.access import access_of
from relay.answers import CONFINEMENT
from relay.errors import Refusal
from relay.reads import fetching
from relay.throttle import throttle
from seawall import identities
from seawall.config.relay import READS
from seawall.http import front
from seawall.processes.state import per_process
from seawall.telemetry import request_ids

MAX_ENTRANCES = 100
MAX_BODY_SIZE = 256 * 1024  # Larger ones go out in pieces, at the pace of their client.

# Requests with these are for middleware to see, or have a body to read.
_FOR_DJANGO = ("origin", "content-length", "transfer-encoding")

# Where the relay is mounted, for each scheme and host by which a request has got through the middleware.
# So nothing is answered here that the host check or the SSL redirect would have turned away.
_mounts: per_process[dict[tuple[str | None, ...], str]] = per_process(dict)


def note_entrance(request: HttpRequest, upstream: str, path: str) -> None:
    """Call it for a request that the view has authenticated."""
    mounts, scope = _mounts(), getattr(request, "scope", None)
    scheme = scope.get("scheme", "http") if scope else request.META.get("wsgi.url_scheme", "http")
    entrance = _entrance(scheme, request.headers)
    if entrance not in mounts and identities.recognise(request.headers.get("authorization", "")):
        if len(mounts) >= MAX_ENTRANCES:
            mounts.clear()
        mounts[entrance] = request.path.removesuffix(upstream + path)


def respond(head: front.Head) -> front.FrontResponse | None:
    mounts = _mounts.value
    if not mounts or head.method not in READS or "authorization" not in head.headers:
        return None
    mount = mounts.get(_entrance(head.scheme, head.headers))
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
    if read is None or len(read.answer.body) > MAX_BODY_SIZE or "location" in read.answer.headers:
        return None
    if not throttle().try_at_once(access):
        return None
    status, answered, body = read.for_caller(route, target, head.headers)
    answered |= CONFINEMENT
    answered.setdefault("x-request-id", request_ids.adopt(head.headers.get("x-request-id")))
    if status not in (204, 304):
        answered["content-length"] = str(len(body))
    encoded = [(name.title().encode(), value.encode("latin-1")) for name, value in answered.items()]
    return front.FrontResponse(status, encoded, body)


def _entrance(scheme: str, sent: Mapping[str, str]) -> tuple[str | None, ...]:
    secure = settings.SECURE_PROXY_SSL_HEADER
    proxied = sent.get(secure[0].removeprefix("HTTP_").replace("_", "-").lower()) if secure else None
    return scheme, proxied, sent.get("host"), sent.get("x-forwarded-host")
