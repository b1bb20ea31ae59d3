"""Records what a view reads from its request, since response headers may not show that a page is personal."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.http import HttpRequest, HttpResponseBase

from seawall.http.watching import Watched, WatchedHeaders
from seawall.internals.django import used_csp_nonce, used_messages

# An input is either a key of `request.META`, or this prefix followed by a cookie's name.
COOKIE = "cookie:"
EVERY_HEADER = "*"

_FROM_THE_CALLER = ("HTTP_", "REMOTE_", "SSL_", "CSRF_COOKIE")
_ALREADY_IN_THE_KEY = frozenset({"HTTP_HOST"})


@dataclass
class Observed:
    inputs: set[str] = field(default_factory=set)
    read_session: bool = False
    meta: dict[str, Any] = field(default_factory=dict)  # As they were before the view could change them.
    cookies: dict[str, str] = field(default_factory=dict)

    def note_header(self, key: str | None) -> None:
        if key is None:
            self.inputs.add(EVERY_HEADER)
        elif key.startswith(_FROM_THE_CALLER) and key not in _ALREADY_IN_THE_KEY:
            self.inputs.add(key)

    def note_cookie(self, name: str | None) -> None:
        self.inputs.add("HTTP_COOKIE" if name is None else COOKIE + name)


@contextmanager
def observing(request: HttpRequest) -> Iterator[Observed]:
    meta, cookies, headers = request.META, request.COOKIES, request.headers
    seen = Observed(meta=dict(dict.items(meta)), cookies=dict(dict.items(cookies)))
    session: Any = getattr(request, "session", None)
    accessed_before = getattr(session, "accessed", False)
    request.META = Watched(meta, seen.note_header)
    request.COOKIES = Watched(cookies, seen.note_cookie)
    request.headers = WatchedHeaders(meta, seen.note_header)
    if hasattr(session, "accessed"):
        session.accessed = False  # Authentication has read it, which says nothing about the page.
    try:
        yield seen
    finally:
        meta.update(dict.items(request.META))
        request.META, request.COOKIES, request.headers = meta, cookies, headers
        if hasattr(session, "accessed"):
            seen.read_session = session.accessed
            session.accessed |= accessed_before


def why_personal(request: HttpRequest, response: HttpResponseBase) -> str | None:
    """The reason why the response is specific to this caller, or None if there is none."""
    if response.cookies or "Set-Cookie" in response:
        return "cookie"
    if "CSRF_COOKIE_NEEDS_UPDATE" in request.META:
        return "csrf-token"
    if getattr(getattr(request, "session", None), "modified", False):
        return "session"
    if used_messages(request):
        return "messages"
    return "csp-nonce" if used_csp_nonce(request) else None
