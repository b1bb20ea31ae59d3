"""Handles relay requests before they reach Django, if this process has the caller's token cached.

Every other request, including any that is refused, goes on to the view.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from cache_app.operations import literal_cache
from relay import events, handler, mounts
from relay.admission import credentials
from relay.admission.access import Access
from relay.admission.request import Caller, Incoming, Kind, admit
from relay.admission.throttle import throttle
from relay.config.schema import READS
from relay.errors import Refusal
from relay.messages import headers, responses, targets
from relay.reads import freshness
from relay.reads.cache import Lookup
from relay.routes import Route, find_route
from seawall import identities
from seawall.http import deferred
from seawall.http.front import FrontResponse, Head
from seawall.processes.state import per_process
from seawall.telemetry import request_ids

# A larger body takes as long as the client likes. So such a response is not sent from here, and such a
# request goes to the view before its body has arrived.
SMALL_BODY_SIZE = 256 * 1024
MAX_HITS, MAX_HITS_SIZE = 2000, 16 * 1024**2


class _Hit(NamedTuple):
    """What was worked out for an earlier cache hit, so that an identical request can reuse it.

    The token, the cache entry, its age and the rate limit can change, so `_repeat` checks those again.
    """

    authorization: str
    access: Access
    key: str
    stored_headers: object  # Identifies the cache entry that `response` was made from.
    upstream_age: int
    response: FrontResponse  # Without its age and request id.


class _Hits:
    """The latest hits, by everything in their requests that could change the answer."""

    def __init__(self) -> None:
        self._hits: dict[tuple[Any, ...], _Hit] = {}
        # For each path, a function that tells whether a header has no effect on the answer.
        self._is_ignored: dict[str, Callable[[str], bool]] = {}
        self._size = 0

    def find(self, head: Head) -> _Hit | None:
        is_ignored = self._is_ignored.get(head.raw_path)
        return self._hits.get(_key(head, is_ignored)) if is_ignored else None

    def add(self, head: Head, hit: _Hit) -> None:
        key = _key(head, is_ignored := hit.access.route.headers.is_ignored_by_hits)
        size = len(repr(key)) + len(repr(hit.response.headers)) + len(hit.response.body)
        if len(self._hits) >= MAX_HITS or self._size + size > MAX_HITS_SIZE:
            self._hits, self._is_ignored, self._size = {}, {}, 0
        self._hits[key], self._is_ignored[head.raw_path] = hit, is_ignored
        self._size += size


_hits = per_process(_Hits)


def _key(head: Head, is_ignored: Callable[[str], bool]) -> tuple[Any, ...]:
    sent = [each for each in head.headers.items() if not is_ignored(each[0])]
    return head.scheme, head.path, head.raw_path, head.query, head.hidden_headers, *sent


def respond(head: Head) -> FrontResponse | None:
    """Answer a read whose entry is in this process's memory."""
    if head.method not in READS:
        return None
    if (hit := _hits().find(head)) and (answer := _repeat(hit, head)):
        return answer
    known = _recognise(head)
    request = _admit(head, known) if known else None
    lookup = Lookup(request) if request and request.kind is Kind.CACHED_READ and request.length == 0 else None
    head.note = request, lookup
    if not (known and request and lookup and (read := lookup.from_memory())):
        return None
    if len(read.response.body) > SMALL_BODY_SIZE or not throttle().try_acquire(request.access):
        return None
    response = responses.to_front(read.for_caller(request))
    assert isinstance(response, FrontResponse)
    if lookup.is_repeatable:
        stored, kept = read.response.headers, [each for each in response.headers if each[0] != b"Age"]
        timeless, bearer = FrontResponse(response.status, kept, response.body), f"Bearer {known.caller.token}"
        _hits().add(head, _Hit(bearer, request.access, read.key, stored, freshness.age_of(stored), timeless))
    response.headers.append(_request_id(head))
    return response


def claim(head: Head) -> deferred.Claim:
    """Take over a request that must wait for its upstream or the database, so that it holds no thread."""
    request, lookup = head.note or ((known := _recognise(head)) and _admit(head, known), None)
    if request:
        return handler.deferred(request, lookup)
    prefix = mounts.url_prefix()
    length = head.headers.get("content-length", "0")
    is_small = (
        "transfer-encoding" not in head.headers and length.isdecimal() and int(length[:20]) <= SMALL_BODY_SIZE
    )
    # The view will refuse a large body or stream it, so the server must not read it all first.
    is_ours = prefix and head.raw_path.removeprefix(head.script_name).startswith(prefix)
    return deferred.Body.LATER if is_ours and not is_small else None


class _Known(NamedTuple):
    caller: Caller
    route: Route
    path: str  # After the upstream's name.
    mount: mounts.Mount


def _recognise(head: Head) -> _Known | None:
    mount = mounts.find(head.scheme, head.headers)
    # A request with Origin needs the middleware that adds CORS headers.
    if mount is None or not head.raw_path.startswith(mount.prefix) or "origin" in head.headers:
        return None
    name, slash, path = head.raw_path.removeprefix(mount.prefix).partition("/")
    if (route := find_route(name)) is None:
        return None
    if not (mount.is_skippable if route.relay.answer_in_front is None else route.relay.answer_in_front):
        return None
    found = credentials.find(head.headers, route.relay.token_from)
    user = identities.recognise(f"Bearer {found.token}") if found else None
    if not (found and user):
        return None
    return _Known(
        Caller(user, found.token, credentials.carriers(head.headers, found)), route, slash + path, mount
    )


def _admit(head: Head, known: _Known) -> Incoming | None:
    if unquote(head.raw_path) == head.path and "#" not in known.path and "#" not in head.query:
        with suppress(Refusal):
            target = targets.clean(known.path.encode("latin-1"), head.query.encode("latin-1"))
            sent = headers.with_hidden(head.headers, head.hidden_headers)
            return admit(known.caller, known.route.name, head.method, target, sent, known.mount)
    return None


def _repeat(hit: _Hit, head: Head) -> FrontResponse | None:
    user = identities.recognise(hit.authorization)
    if user is not hit.access.user and user != hit.access.user:
        return None
    found = literal_cache.peek(hit.key, shared=True)
    if found is None or found.value[1] is not hit.stored_headers or not throttle().try_acquire(hit.access):
        return None
    events.read(upstream=hit.access.route.name, result="hit")
    own = [(b"Age", b"%d" % (hit.upstream_age + found.age)), _request_id(head)]
    return FrontResponse(hit.response.status, hit.response.headers + own, hit.response.body)


def _request_id(head: Head) -> tuple[bytes, bytes]:
    return b"X-Request-Id", request_ids.adopt(head.headers.get("x-request-id")).encode()
