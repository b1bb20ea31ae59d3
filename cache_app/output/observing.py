"""Records what a view reads from its request, since response headers may not show that a page is personal."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.http.request import HttpHeaders

from seawall.internals.django import used_csp_nonce, used_messages

# An input is either a key of `request.META`, or this prefix followed by a cookie's name.
COOKIE = "cookie:"
EVERY_HEADER = "*"

_FROM_THE_CALLER = ("HTTP_", "REMOTE_", "SSL_", "CSRF_COOKIE")
_ALREADY_IN_THE_KEY = frozenset({"HTTP_HOST"})


class Watched(dict[str, Any]):
    """A dict that reports which keys are read, and reports None when all of them are."""

    def __init__(self, values: Mapping[str, Any], note: Callable[[str | None], None]) -> None:
        super().__init__(dict.items(values) if isinstance(values, dict) else values)
        self._note = note
        self._outer = values._note if isinstance(values, Watched) else None

    def _read(self, key: object) -> None:
        for note in filter(None, (self._note, self._outer)):
            note(key if isinstance(key, str) else None)

    def _reading_one(name: Any) -> Any:
        def method(self: "Watched", key: object, *args: Any) -> Any:
            self._read(key)
            return getattr(dict, name)(self, key, *args)

        return method

    def _reading_all(name: Any) -> Any:
        def method(self: "Watched", *args: Any) -> Any:
            self._read(None)
            return getattr(dict, name)(self, *args)

        return method

    __getitem__, __contains__ = map(_reading_one, ("__getitem__", "__contains__"))
    get, pop, setdefault = map(_reading_one, ("get", "pop", "setdefault"))
    __iter__, __len__, __repr__ = map(_reading_all, ("__iter__", "__len__", "__repr__"))
    keys, values, items, copy = map(_reading_all, ("keys", "values", "items", "copy"))


class _WatchedHeaders(HttpHeaders):
    def __init__(self, meta: dict[str, Any], note: Callable[[str | None], None]) -> None:
        super().__init__(dict(dict.items(meta)))
        self._note = note

    def __getitem__(self, key: str) -> str:
        self._note(HttpHeaders.to_wsgi_name(key))
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        self._note(None)
        return super().__iter__()

    def __repr__(self) -> str:
        self._note(None)
        return super().__repr__()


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
    request.headers = _WatchedHeaders(meta, seen.note_header)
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
