"""Public pages, kept in process memory as the middleware left them, and answered in front of Django."""

import time
from functools import lru_cache
from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase, parse_cookie
from django.http.request import HttpHeaders
from django.utils.http import parse_etags, parse_http_date_safe

from cache_app.config import OutputPolicy
from cache_app.data import transactions
from cache_app.data.entry import CacheEntry, Found, Result
from cache_app.data.levels import levels
from cache_app.output.pages import Page, has_body, vary_inputs, why_personal, why_unstorable
from cache_app.output.variants import with_sources
from seawall.http.callers import context_of, is_credential, known_names
from seawall.http.front import FrontResponse, Head
from seawall.http.watcher import COOKIE, EVERY_HEADER, QUERY, SESSION, SESSION_KEY, Watcher

MAX_URL_LENGTH = 4000

_BODY_HEADERS = (b"content-length", b"content-type")
_PER_ANSWER = frozenset({"age", "cache-status", "content-length", "date"})


class _Candidate(NamedTuple):
    page: Page
    tags: frozenset[str]
    stored_at: float
    fresh_until: float
    version: int
    policy: OutputPolicy


class _PublicResponse:
    """A response as it was after all middleware had run, ready to be sent again."""

    def __init__(
        self, response: HttpResponse, candidate: _Candidate, inputs: tuple[str, ...], values: str
    ) -> None:
        self.inputs = inputs
        self.values = values
        self._stored_at, self._fresh_until = candidate.stored_at, candidate.fresh_until
        self._status = response.status_code
        self._body = response.content
        self._etag = response.get("ETag", "").removeprefix("W/")
        self._modified = parse_http_date_safe(response.get("Last-Modified", ""))
        self._headers = [
            (name.encode("ascii"), value.encode("latin-1"))
            for name, value in response.items()
            if name.lower() not in _PER_ANSWER
        ]
        self._latest: tuple[int, FrontResponse] | None = None

    def answer(self, head: Head) -> FrontResponse:
        age = int(time.monotonic() - self._stored_at)
        latest = self._latest
        if latest is None or latest[0] != age:
            ttl = max(0, int(self._fresh_until - time.monotonic()))
            own = [(b"Age", b"%d" % age), (b"Cache-Status", b"seawall; hit; ttl=%d; detail=public" % ttl)]
            headers = [*self._headers, (b"Content-Length", b"%d" % len(self._body)), *own]
            latest = self._latest = age, FrontResponse(self._status, headers, self._body)
        if self._status == 200 and self._unchanged(head):
            kept = [pair for pair in latest[1].headers if pair[0].lower() not in _BODY_HEADERS]
            return FrontResponse(304, kept, b"")
        return latest[1]

    def _unchanged(self, head: Head) -> bool:
        if (etags := head.headers.get("if-none-match")) is not None:
            return any(etag.removeprefix("W/") in (self._etag, "*") for etag in parse_etags(etags))
        if (since := head.headers.get("if-modified-since")) is not None and self._modified is not None:
            return self._modified <= (parse_http_date_safe(since) or -1)
        return False


def respond(head: Head) -> FrontResponse | None:
    """The front responder. It asks process memory only, so it never blocks."""
    here = levels.value
    if here is None or head.method not in ("GET", "HEAD"):
        return None
    key = _key(head)
    cached: _PublicResponse | None = here.memory.peek(key)
    if cached is None or not _is_anonymous(head):
        return None
    if has_body(head.headers.get("content-length"), head.headers.get("transfer-encoding")):
        return None
    if cached.inputs and (values := _values(head, cached.inputs)) != cached.values:
        key = f"{key}\n{values}"  # The first cached variant lists the inputs to vary by.
        cached = here.memory.peek(key)
        if cached is None or _values(head, cached.inputs) != cached.values:
            return None
    return cached.answer(head) if here.memory.hit(key, True) is cached else None


def propose(request: Any, page: Page, result: Result[Any], version: int, policy: OutputPolicy) -> None:
    """Ask the middleware to keep this request's response, once the others have finished with it."""
    if transactions.overlays() or (not result.hit and not transactions.visibility().committed_only):
        return
    now = time.monotonic()
    request._seawall_public = _Candidate(
        page, result._tags, now - result.age, now + result.ttl, version, policy
    )


def keep(request: HttpRequest, response: HttpResponseBase, watcher: Watcher) -> None:
    candidate: _Candidate | None = getattr(request, "_seawall_public", None)
    if candidate is None or request.method != "GET" or not watcher.is_complete:
        return
    if not _is_anonymous(head := _head_of(request, watcher)):
        return
    if why_unstorable(response, candidate.policy, False) or why_personal(request, response):
        return
    assert isinstance(response, HttpResponse)
    inputs = _inputs(candidate.page, response, watcher)
    key = _key(head)
    if len(key) > MAX_URL_LENGTH or not all(name.startswith(("HTTP_", COOKIE)) for name in inputs):
        return
    cached = _PublicResponse(response, candidate, inputs, _values(head, inputs))
    here = levels()
    first = here.memory.peek(key)
    if first is not None and (values := _values(head, first.inputs)) != first.values:
        key = f"{key}\n{values}"
    until = candidate.fresh_until
    # The payload only gives the entry its size. It is the response's own body, so it costs no memory.
    entry = CacheEntry(response.content, candidate.tags, candidate.stored_at, until, until, 0, until, 0)
    found = Found(entry, cached, "memory")
    here.memory.put(key, found, candidate.version, here.config.memory_ttl, shared=True)


def _inputs(page: Page, response: HttpResponse, watcher: Watcher) -> tuple[str, ...]:
    """All that the view and the middleware may have made the response from, beyond the URL."""
    context = context_of(watcher)
    incidental = {name: watcher.value_of(name) for name in context.incidental}
    wanted = {*with_sources({name: watcher.inputs.get(name) for name in page.variant.inputs}, incidental)}
    wanted |= {*context.inputs, *vary_inputs(response.headers), *_routing_headers()}
    wanted |= {"HTTP_ACCEPT_LANGUAGE", "HTTP_COOKIE", COOKIE, EVERY_HEADER}.intersection(watcher.inputs)
    # A request with a session or a credential header is never answered here. A CSRF token is never kept.
    known = (QUERY, "REQUEST_METHOD", SESSION, SESSION_KEY, "CSRF_COOKIE")
    wanted -= {COOKIE + settings.SESSION_COOKIE_NAME, COOKIE + settings.CSRF_COOKIE_NAME}
    kept = (
        name
        for name in wanted
        if not (name.startswith(known) or (name[:5] == "HTTP_" and is_credential(name)))
    )
    return tuple(sorted({"HTTP_COOKIE" if name == COOKIE else name for name in kept}))


def _head_of(request: HttpRequest, watcher: Watcher) -> Head:
    scope, meta = getattr(request, "scope", None), watcher.sent
    scheme = meta.get("wsgi.url_scheme", "http") if scope is None else scope.get("scheme", "http")
    headers = {name.lower(): value for name, value in HttpHeaders(meta).items()}
    return Head(str(request.method), scheme, request.path, meta.get("QUERY_STRING", ""), headers)


def _key(head: Head) -> str:
    # The NUL keeps these apart from users' own keys, and the length keeps a "?" in the path from the query.
    return f"\0{head.scheme} {head.headers.get('host')!r} {len(head.path)} {head.path}?{head.query}"


def _is_anonymous(head: Head) -> bool:
    cookie = head.headers.get("cookie")
    if cookie is not None and settings.SESSION_COOKIE_NAME in cookie:
        return False
    return not any(map(known_names().is_credential_header, head.headers))


def _values(head: Head, inputs: tuple[str, ...]) -> str:
    headers, cookies = _split(inputs)
    values = [head.headers.get(name) for name in headers]
    if cookies and (cookie := head.headers.get("cookie")):
        sent = parse_cookie(cookie)
        values += [f"{name}={sent[name]}" for name in cookies if name in sent]
    return repr(values)


@lru_cache(maxsize=256)
def _split(inputs: tuple[str, ...]) -> tuple[list[str], list[str]]:
    headers = [name[5:].lower().replace("_", "-") for name in inputs if name.startswith("HTTP_")]
    return headers, [name[len(COOKIE) :] for name in inputs if name.startswith(COOKIE)]


def _routing_headers() -> list[str]:
    """The headers from which Django takes the scheme and the host."""
    names = [settings.SECURE_PROXY_SSL_HEADER[0]] if settings.SECURE_PROXY_SSL_HEADER else []
    names += ["HTTP_X_FORWARDED_HOST"] if settings.USE_X_FORWARDED_HOST else []
    return names + (["HTTP_X_FORWARDED_PORT"] if settings.USE_X_FORWARDED_PORT else [])
