"""Serves reads and direct writes before Django runs, when the caller's token is in this process's memory.

Every other request, including any that would be refused, falls through to the view.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

from django.conf import settings
from django.http import HttpRequest
from rest_framework.settings import api_settings

from cache_app import data_cache
from relay import credentials, events, incoming, responses, serving, targets
from relay.access import Access, Route, access_of, find_route
from relay.errors import Refusal
from relay.incoming import Incoming, Kind
from relay.locations import url_prefix
from relay.reads import fetching
from relay.responses import Relayed
from relay.throttle import throttle
from seawall import identities
from seawall.cancellation.io_modes import IOMode
from seawall.config.relay import METHODS, READS
from seawall.http import deferred
from seawall.http.bodies import Source
from seawall.http.front import FrontResponse, Head
from seawall.identities import Identity
from seawall.processes.state import per_process
from seawall.telemetry import request_ids

MAX_ORIGINS = 100
MAX_BODY_SIZE = 256 * 1024  # A larger body is sent at the client's pace, which a front responder cannot do.
MAX_HITS = 2000
MAX_HIT_KEY_SIZE = 4096


class _Mount(NamedTuple):
    prefix: str  # The path before an upstream's name.
    url: str  # The same, as an absolute URL.


@dataclass(slots=True)
class _Hit:
    """All that an earlier, identical request worked out. Only the entry, its age and the rate can change."""

    access: Access
    key: str
    stored_headers: object  # Identifies the cache entry that `headers` were made from.
    headers: list[tuple[bytes, bytes]]
    upstream_age: int
    has_request_id: bool


# The relay's place, for each scheme and host with which a request has passed the middleware. Only those are
# served here, so the host check and the SSL redirect cannot be bypassed.
_mounts: per_process[dict[tuple[str | None, ...], _Mount]] = per_process(dict)
_hits: per_process[dict[tuple[Any, ...], _Hit]] = per_process(dict)


def record_mount(request: HttpRequest, token: str, prefix: str, url: str) -> None:
    """Record the scheme, host and URL prefix of a request that the view has authenticated."""
    mounts, scope = _mounts(), getattr(request, "scope", None)
    scheme = scope.get("scheme", "http") if scope else request.META.get("wsgi.url_scheme", "http")
    origin = _origin(scheme, request.headers)
    if origin not in mounts and identities.recognise(f"Bearer {token}"):
        if len(mounts) >= MAX_ORIGINS:
            mounts.clear()
        mounts[origin] = _Mount(prefix, url)


def respond(head: Head) -> FrontResponse | None:
    """Answer a read whose entry is in this process's memory."""
    if head.method not in READS or not (caller := _recognise(head)):
        return None
    rules = caller.route.headers
    sent = [each for each in head.headers.items() if not rules.is_ignored_by_hits(each[0])]
    key = (caller.user, head.scheme, head.raw_path, head.query, *sent)
    hit = _hits().get(key)
    found = data_cache.peek(hit.key, shared=True) if hit else None
    if hit is None or found is None or found.value[1] is not hit.stored_headers:
        return _first_hit(head, caller, key)
    if not throttle().try_acquire(hit.access):
        return None
    events.read(upstream=caller.route.name, result="hit")
    age = (b"Age", b"%d" % (hit.upstream_age + found.age))
    own = [age] if hit.has_request_id else [age, _request_id(head)]
    return FrontResponse(found.value[0], hit.headers + own, found.value[2])


def claim(head: Head) -> deferred.Claim:
    """Take a request that has to wait for its upstream."""
    if head.method not in METHODS:
        return None
    caller = _recognise(head)
    request = _admit(head, caller) if caller else None
    if request is None:
        return _when_to_read_body(head)
    return (
        None if request.kind is Kind.DELIVERY else serving.deferred(request, partial(_call_upstream, request))
    )


async def _call_upstream(request: Incoming, source: Source, io: IOMode) -> Relayed:
    if not throttle().try_acquire(request.access):
        await io.io(throttle().admit, request.access)
    return await serving.call_upstream(request, source, io)


class _Caller(NamedTuple):
    user: Identity
    token: str
    route: Route
    path: str  # After the upstream's name.
    mount: _Mount


def _recognise(head: Head) -> _Caller | None:
    mounts = _mounts.value
    mount = mounts.get(_origin(head.scheme, head.headers)) if mounts else None
    # A request with Origin needs the middleware that adds CORS headers.
    if mount is None or not head.raw_path.startswith(mount.prefix) or "origin" in head.headers:
        return None
    name, slash, path = head.raw_path.removeprefix(mount.prefix).partition("/")
    route = find_route(name)
    if route is None or not route.relay.answer_in_front:
        return None
    found = credentials.find(head.headers, route.relay.token_from)
    user = identities.recognise(f"Bearer {found.token}") if found else None
    return _Caller(user, found.token, route, slash + path, mount) if found and user else None


def _admit(head: Head, caller: _Caller) -> Incoming | None:
    if unquote(head.raw_path) != head.path or "#" in caller.path or "#" in head.query:
        return None
    name = caller.route.name
    try:
        access = access_of(caller.user, name)
        target = targets.clean(caller.path.encode("latin-1"), head.query.encode("latin-1"))
        request = incoming.admit(
            access, head.method, target, head.headers, caller.token, caller.mount.url + name
        )
    except Refusal:
        return None
    for dropped in head.dropped_headers:
        caller.route.headers.log_dropped("request", dropped)
    return request


def _first_hit(head: Head, caller: _Caller, key: tuple[Any, ...]) -> FrontResponse | None:
    request = _admit(head, caller) if caller.route.has_cached_reads else None
    if request is None or request.kind is not Kind.CACHED_READ or request.length != 0:
        return None
    try:
        read = fetching.from_memory(request)
    except Refusal:
        return None
    if read is None or len(read.response.body) > MAX_BODY_SIZE or not throttle().try_acquire(request.access):
        return None
    relayed = read.for_caller(request)
    answer = responses.to_front(relayed)
    assert isinstance(answer, FrontResponse)
    has_request_id = "x-request-id" in relayed.headers
    is_as_stored = relayed.status == read.response.status and relayed.body is read.response.body
    if is_as_stored and len(repr(key)) <= MAX_HIT_KEY_SIZE:
        if len(hits := _hits()) >= MAX_HITS:
            hits.clear()
        headers = [each for each in answer.headers if each[0] != b"Age"]
        stored = read.response.headers
        hits[key] = _Hit(request.access, read.key, stored, headers, read.upstream_age, has_request_id)
    if not has_request_id:
        answer.headers.append(_request_id(head))
    return answer


def _when_to_read_body(head: Head) -> deferred.Body | None:
    """None means at once. A caller who is not known yet must not take the place of an upload."""
    if head.method in READS:
        return None
    prefix = url_prefix()
    path = head.raw_path.removeprefix(head.script_name)
    if not (prefix and path.startswith(prefix)):
        return None
    name, slash, rest = path.removeprefix(prefix).partition("/")
    route = find_route(name)
    with suppress(Refusal):
        target = targets.clean((slash + rest).encode("latin-1"))
        if route and incoming.kind_of(route.relay, head.method, target)[0] in _DIRECT:
            return deferred.Body.LATER
    found = credentials.find(head.headers, route.relay.token_from) if route else None
    is_known = found and identities.recognise(f"Bearer {found.token}")
    # An authenticator of the project's own may check a signature of the body.
    by_headers = all(
        each.__module__ in _IGNORE_BODIES for each in api_settings.DEFAULT_AUTHENTICATION_CLASSES
    )
    return deferred.Body.IF_ADMITTED if by_headers and not is_known else None


_IGNORE_BODIES = ("dashboard.authentication", "knox.auth", "rest_framework.authentication")
_DIRECT = (Kind.DIRECT_READ, Kind.DIRECT_WRITE)


def _request_id(head: Head) -> tuple[bytes, bytes]:
    return b"X-Request-Id", request_ids.adopt(head.headers.get("x-request-id")).encode()


def _origin(scheme: str, sent: Mapping[str, str]) -> tuple[str | None, ...]:
    header = _secure_proxy_header()
    return scheme, header and sent.get(header), sent.get("host"), sent.get("x-forwarded-host")


def _secure_proxy_header() -> str | None:
    secure = settings.SECURE_PROXY_SSL_HEADER
    return secure[0].removeprefix("HTTP_").replace("_", "-").lower() if secure else None
