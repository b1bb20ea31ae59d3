"""Records what a site's code reads from a request, since nothing in the response may show it.

An *input* is a key of `request.META`, or a name with one of the prefixes below. A prefix alone stands for
everything of its kind.
"""

import dataclasses
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, tzinfo
from decimal import Decimal
from enum import Enum
from functools import cache, lru_cache
from threading import get_ident
from typing import Any, TypeVar
from uuid import UUID

from django.http import HttpRequest, QueryDict
from django.http.request import HttpHeaders
from django.utils.functional import cached_property

from seawall.http.watched_parts import Note, WatchedDict, WatchedHeaders, WatchedMeta, WatchedQuery
from seawall.internals.django import is_unevaluated, session_data, watch_session

COOKIE, QUERY, SESSION, ATTRIBUTE = "cookie:", "query:", "session:", "attribute:"
EVERY_HEADER = "*"
SESSION_KEY = "session-key"
OPAQUE = "(opaque)"  # The value of an attribute that cannot be compared with another request's.

T = TypeVar("T")
Inputs = dict[str, object]

_MAX_DEPTH, _MAX_ITEMS = 3, 100
_STAND_INS: dict[type, type] = {
    **dict.fromkeys((QueryDict, WatchedQuery), WatchedQuery),
    **dict.fromkeys((HttpHeaders, WatchedHeaders), WatchedHeaders),
}
_NOT_FROM_THE_CALLER = re.compile(
    r"(wsgi|gunicorn|uwsgi|mod_wsgi|seawall|opentelemetry[\w-]*)\..*|SERVER_.*|PATH_INFO|SCRIPT_NAME"
    r"|REQUEST_METHOD|HTTP_HOST|CONTENT_LENGTH|CSRF_COOKIE_NEEDS_UPDATE"
)
_WHOLE_QUERY = frozenset({"QUERY_STRING", "RAW_URI", "REQUEST_URI"})
_IN_SCOPE = {"client": "REMOTE_ADDR", "query_string": QUERY, "raw_path": QUERY}
_SCOPE_ABOUT_THE_URL = frozenset({"type", "scheme", "method", "path", "root_path", "server", "http_version"})
# Django works these out from a header once, and keeps them.
_FROM_A_HEADER = {
    "accepted_types": "HTTP_ACCEPT",
    "accepted_types_by_precedence": "HTTP_ACCEPT",
    "content_type": "CONTENT_TYPE",
    "content_params": "CONTENT_TYPE",
}
# What Django and DRF put on every request. Those that the caller decides are watched by other means.
_USUAL_ATTRIBUTES = frozenset(
    {
        *("META", "environ", "scope", "path", "path_info", "script_name", "method", "resolver_match"),
        *("user", "auser", "auth", "_cached_user", "_acached_user", "_messages", "csp_nonce", "_csp_nonce"),
        *("_stream", "_read_started", "_post_parse_error", "_body", "_post", "_files"),
    }
)


class Watcher:
    """One request's inputs, each with the value that it had when it was first read."""

    def __init__(self, request: HttpRequest) -> None:
        self.inputs: Inputs = {}
        # Whether the watcher was installed before any of the site's own code saw the request.
        self.is_complete = False
        self.sent = request.META  # The request gets a copy, so this stays as the client sent it.
        self._request = request
        self._recordings = [self.inputs]
        # The threads that are inside `aside`. A view may hand its request to several threads.
        self._unrecorded: set[int] = set()
        # The request's attributes as they were when the innermost recording began.
        self._attributes: dict[str, Any] | None = None

    @classmethod
    def of(cls, request: Any) -> "Watcher":
        """The request's watcher. Any part that has been replaced since the last call is watched again."""
        own = vars(request)
        watcher: Watcher | None = own.get("_seawall_watcher")
        if watcher is None or watcher._request is not request:
            watcher = own["_seawall_watcher"] = cls(request)
            request.__class__ = _watched(request.__class__)
        for name in ("META", "scope", "COOKIES", "GET", "headers", "session"):
            if name in own:
                own[name] = watcher.wrap(name, own[name])
        if "environ" in own:
            own["environ"] = own["META"]
        return watcher

    def wrap(self, name: str, part: Any) -> Any:
        if getattr(getattr(part, "_note", None), "__self__", None) is self:
            return part
        if name == "META":
            return WatchedMeta.copy_of(part, self._note_meta)
        if name == "session":
            watch_session(part, self._wrap_session_data, lambda: self.note(SESSION_KEY))
            return part
        notes: dict[str, Note] = {
            "headers": self._note_meta,
            "GET": self._note_query,
            "scope": self._note_scope,
            "COOKIES": self._note_cookie,
        }
        if stand_in := _STAND_INS.get(type(part)):
            part.__class__, part._note = stand_in, notes[name]
        elif type(part) in (dict, WatchedDict) and name != "headers":
            return WatchedDict.copy_of(part, notes[name])
        else:  # The site has put an object of its own there, which may be asked for anything.
            notes[name](None)
        return part

    def _wrap_session_data(self, data: Any) -> Any:
        is_watched = getattr(data, "_note", None) == self._note_session
        return data if is_watched else WatchedDict.copy_of(data, self._note_session)

    def write_back(self) -> None:
        """Let the server and the test client see what Django has added to their `environ`."""
        self.sent.update(dict.items(self._request.META))

    @contextmanager
    def recording(self) -> Iterator[Inputs]:
        """Yield the inputs that the block reads. Attributes that were set on the request count too."""
        request: Any = self._request
        outer = self._recordings, self._attributes, type(request)
        found: Inputs = {}
        self._recordings = [*self._recordings, found]
        self._attributes, request.__class__ = dict(vars(request)), _with_attributes(request.__class__)
        try:
            yield found
        finally:
            self._recordings, self._attributes, request.__class__ = outer

    def aside(self, function: Callable[..., T], *args: Any) -> T:
        """Call the function without recording what it reads."""
        if (thread := get_ident()) in self._unrecorded:
            return function(*args)
        self._unrecorded.add(thread)
        try:
            return function(*args)
        finally:
            self._unrecorded.remove(thread)

    def note(self, name: str) -> None:
        if self._unrecorded and get_ident() in self._unrecorded:
            return
        for inputs in self._recordings:
            if name not in inputs:
                inputs[name] = self.value_of(name, self._attributes)

    def value_of(self, name: str, attributes: dict[str, Any] | None = None) -> object:
        """What an input is now, as plain data. Asking does not count as a read."""
        request = self._request
        kind, colon, key = name.partition(":")
        if name == EVERY_HEADER:
            return {key: it for key, it in dict.items(request.META) if key.startswith("HTTP_")}
        if name == SESSION_KEY:
            return self.aside(getattr, vars(request).get("session"), "session_key", None)
        if not colon:
            return plain(dict.get(request.META, name))
        if (prefix := kind + colon) == ATTRIBUTE:
            attributes = vars(request) if attributes is None else attributes
            if key not in attributes:
                return None
            value = attributes[key]
            return [type(value).__name__ if _holds_only(request, value) else self.aside(plain, value)]
        if prefix == SESSION:
            values = session_data(vars(request).get("session"))
        else:
            values = request.COOKIES if prefix == COOKIE else request.GET
            values = values if issubclass(type(values), dict) else dict(values)
        if key:
            return repr(dict.get(values, key)) if dict.__contains__(values, key) else None
        if prefix == QUERY:
            return [dict.get(request.META, "QUERY_STRING"), repr(dict.items(values))]
        return {each: repr(value) for each, value in dict.items(values)}

    def _note_cookie(self, key: str | None) -> None:
        self.note(COOKIE + (key or ""))

    def _note_query(self, key: str | None) -> None:
        self.note(QUERY + (key or ""))

    def _note_session(self, key: str | None) -> None:
        self.note(SESSION + (key or ""))

    def _note_meta(self, key: str | None) -> None:
        if key in _WHOLE_QUERY:
            self.note(QUERY)
        elif key is None or _is_from_the_caller(key):
            self.note(key or EVERY_HEADER)

    def _note_scope(self, key: str | None) -> None:
        if key not in _SCOPE_ABOUT_THE_URL:  # An ASGI middleware may have made it from any header.
            self.note(_IN_SCOPE.get(key or "", EVERY_HEADER))


@lru_cache(maxsize=1024)
def _is_from_the_caller(key: str) -> bool:
    return not _NOT_FROM_THE_CALLER.fullmatch(key)


def _holds_only(request: HttpRequest, value: Any) -> bool:
    """Return whether the value's only attribute is the request, as with `request.htmx`.

    Such an object learns everything by reading the request, and those reads are recorded.
    """
    kind = type(value)
    if kind.__bases__ != (object,) or hasattr(kind, "__slots__") or callable(value):
        return False
    return [it is request for it in getattr(value, "__dict__", {}).values()] == [True]


def plain(value: Any, depth: int = _MAX_DEPTH) -> object:
    """A value as data that is the same in every process. A row stands for its id."""
    if value is None or type(value) is str:
        return value
    if is_unevaluated(value):  # What it reads is recorded if the view uses it.
        return OPAQUE
    if isinstance(value, str | bytes | int | float | Decimal | UUID | date | tzinfo | Enum):
        return [str(value)]
    if (id := getattr(value, "pk", None)) is not None:
        return [value.__class__.__name__, str(id)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not (depth and isinstance(value, dict | list | tuple | set | frozenset)) or len(value) > _MAX_ITEMS:
        return OPAQUE
    parts = [plain(part, depth - 1) for part in (value.items() if isinstance(value, dict) else value)]
    if OPAQUE in parts:
        return OPAQUE
    return sorted(parts, key=repr) if isinstance(value, set | frozenset) else parts


@cache
def _watched(cls: type) -> type:
    """A request class that wraps each part when Django makes it, so that an unused part costs nothing."""

    def lazily(name: str) -> Any:
        def make(request: Any) -> Any:
            watcher: Watcher = request._seawall_watcher
            # Making it reads all of `META`, or of the query.
            if name == "headers":
                return watcher.wrap(name, HttpHeaders(dict(dict.items(request.META))))
            part = vars(request)[name] = watcher.aside(getattr, super(made, request), name)
            return watcher.wrap(name, part)

        return cached_property(make)

    def get_session(request: Any) -> Any:
        if "session" not in vars(request):
            raise AttributeError(f"{cls.__name__!r} object has no attribute 'session'")
        return vars(request)["session"]

    def set_session(request: Any, session: Any) -> None:
        vars(request)["session"] = request._seawall_watcher.wrap("session", session)

    if hasattr(cls, "_seawall_is_watched"):  # The request is a copy of one that is watched.
        return cls
    parts = {name: lazily(name) for name in ("COOKIES", "GET", "headers")}
    session = property(get_session, set_session, lambda request: vars(request).pop("session"))
    made: Any = _subclass(cls, _seawall_is_watched=True, session=session, **parts)
    return made  # type: ignore[no-any-return]


@cache
def _with_attributes(cls: type) -> type:
    """A request class that also reports reads of what middleware has added, such as `request.tenant`."""
    usual = _USUAL_ATTRIBUTES.union(dir(cls)).difference(_FROM_A_HEADER)

    def get(request: Any, name: str) -> Any:
        if name not in usual and not name.startswith(("_seawall", "__")):
            request._seawall_watcher.note(_FROM_A_HEADER.get(name) or ATTRIBUTE + name)
        return object.__getattribute__(request, name)

    return _subclass(cls, __getattribute__=get)


def _subclass(cls: type, **members: Any) -> type:
    return type(cls.__name__, (cls,), {"__module__": cls.__module__, **members})
