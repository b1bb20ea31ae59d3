"""Tells whether two requests come from the same caller, in a way that is the same in every process.

The output cache, idempotency keys and concurrency limits all ask this.
"""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

from django.conf import settings
from django.http import HttpRequest
from pydantic import AfterValidator

from seawall.config.values import HeaderName, Section
from seawall.http.layers import ViewCall
from seawall.http.watcher import (
    ATTRIBUTE,
    COOKIE,
    EVERY_HEADER,
    QUERY,
    SESSION,
    SESSION_KEY,
    Inputs,
    Watcher,
)
from seawall.processes.state import per_process

USUAL_CREDENTIALS = ("*authorization", "*api-key", "*apikey", "*access-key", "*-token", "token", "x-auth*")
# These names match the patterns above, but they do not identify a caller.
USUAL_EXCEPTIONS = ("*csrf*", "*xsrf*", "postman-token", "*captcha*", "*idempoten*")

_CREDENTIAL_COOKIE = re.compile(r"jwt|token|auth|access|session|sid$|identity|login", re.I)
_ANALYTICS_COOKIE = re.compile(
    r"_(?!_(Secure|Host)-)(g|hj|pk_|fb|cl|uet|dd_|_utm|_cf|_hs|_stripe)|ai_|ajs_|amp_|mp_|AWSALB"
)
# These inputs differ for every request: request ids, trace ids and start times.
_REQUEST_ID = re.compile(
    r"(HTTP_(X_)?|attribute:_*)?((AMZN?|MS|MS_CLIENT|CLIENT|CLOUD|KONG|NF|FLY|RAILWAY|UBER)_)?"
    r"((REQUEST|CORRELATION|TRACE|SPAN)_?ID|TRACE_?(PARENT|STATE|CONTEXT)|(REQUEST|QUEUE)_START"
    r"|B3(_\w+)?|DATADOG_\w+|CF_(RAY|ID)|SENTRY_TRACE|NEWRELIC|AZURE_REF|ARR_LOG_ID|(VERCEL|RNDR)_ID|VARNISH)"
    r"|UNIQUE_ID|attribute:id",
    re.I,
)
# These inputs describe a client's software, its network or one attempt. Logging and tracing read them for
# every request, so a read does not mean that the response depends on them.
_INCIDENTAL = re.compile(
    r"HTTP_(USER_AGENT|REFERER|ACCEPT.*|CONNECTION|CACHE_CONTROL|PRAGMA|IF_.*|SEC_.*|DNT|PRIORITY|TE|VIA"
    r"|BAGGAGE|UPGRADE_INSECURE_REQUESTS|FORWARDED|X_FORWARDED_FOR|.*(REAL|CLIENT|CONNECTING)_IP|POSTMAN_TOKEN)"
    r"|CONTENT_TYPE|REMOTE_(ADDR|HOST|PORT)"
)
_SESSION_UPKEEP = re.compile(
    r"session:(_auth_user_(id|backend|hash)|_csrftoken|_session_\w+|_?last_(activity|seen|request))"
)
# This middleware takes nothing from the query, and does not use the session's key to look anything up.
_KNOWN_MIDDLEWARE = ("django.", "seawall.", "cache_app.", "whitenoise.", "corsheaders.")


HeaderPattern = Annotated[HeaderName, AfterValidator(str.lower)]


class NamesConfig(Section):
    credential_headers: tuple[HeaderPattern, ...] = ()
    not_credentials: tuple[HeaderPattern, ...] = ()
    unkeyed_headers: tuple[HeaderPattern, ...] = ()


configured_names: Callable[[], NamesConfig] = NamesConfig  # The output cache's settings replace this.


class KnownNames:
    """Classifies headers, cookies and other inputs of a request (see `watcher`) by their names."""

    def __init__(self) -> None:
        output = configured_names()
        self._wanted = (*USUAL_CREDENTIALS, *output.credential_headers)
        self._excepted = (*USUAL_EXCEPTIONS, *output.not_credentials)
        self._unkeyed = output.unkeyed_headers
        self.is_credential_header = lru_cache(maxsize=1024)(self._is_header)
        self.is_credential_cookie = lru_cache(maxsize=1024)(self._is_cookie)
        self.role_of = lru_cache(maxsize=1024)(self._role_of)

    def _role_of(self, name: str) -> Literal["request-id", "covered", "incidental", "input"]:
        if _REQUEST_ID.fullmatch(name) or (name[:5] == "HTTP_" and _matches(name[5:], self._unkeyed)):
            return "request-id"
        if name.startswith(ATTRIBUTE) or _is_djangos(name):
            # Another watched input stands for this one: its source, or what Django makes from it.
            return "covered"
        return "incidental" if _INCIDENTAL.fullmatch(name) else "input"

    def _is_header(self, name: str) -> bool:
        is_wanted = _matches(name, self._wanted) and not _matches(name, self._excepted)
        return is_wanted or name.lower() == "authorization"

    def _is_cookie(self, name: str) -> bool:
        is_wanted = _CREDENTIAL_COOKIE.search(name) and not _ANALYTICS_COOKIE.match(name)
        return bool(is_wanted) and not _matches(name, self._excepted)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower().replace("_", "-"), it.replace("_", "-")) for it in patterns)


known_names = per_process(KnownNames)


def caller_of(call: ViewCall) -> str | None:
    """Return text that identifies the authenticated user, or None if there is no user or it has no id."""
    user: Any = getattr(call.request, "user", None)
    if not getattr(user, "is_authenticated", False):
        return None
    if getattr(user, "pk", None) is None and _is_nameless(user):
        return None
    return f"{user.__class__.__name__}:{identity(user)}"


def credentials_of(request: HttpRequest) -> dict[str, str]:
    """The headers and cookies whose names say that they are credentials. This does not count as a read."""
    is_header = known_names().is_credential_header
    found = {name: it for name, it in dict.items(request.META) if name[:5] == "HTTP_" and is_header(name[5:])}
    if dict.get(request.META, "HTTP_COOKIE"):
        cookies = dict.items(request.COOKIES)
        found |= {COOKIE + name: value for name, value in cookies if is_credential(COOKIE + name)}
    return found


def is_credential(name: str) -> bool:
    if name.startswith(COOKIE):
        cookie = name.removeprefix(COOKIE)
        return cookie == settings.SESSION_COOKIE_NAME or known_names().is_credential_cookie(cookie)
    return name.startswith("HTTP_") and known_names().is_credential_header(name[5:])


class Context(NamedTuple):
    """What middleware, authenticators and outer decorators have read, and so may have told the view."""

    inputs: Inputs  # These can tell callers apart. One that the request lacks is None.
    incidental: set[str]  # These are read for logs far more often than to choose an answer.


def context_of(watcher: Watcher) -> Context:
    inputs = dict(watcher.inputs)
    unseen = [COOKIE] if "HTTP_COOKIE" in inputs or EVERY_HEADER in inputs else []
    if not watcher.is_complete:  # The watcher started late, so earlier middleware may have read anything.
        unseen = [EVERY_HEADER, COOKIE, SESSION, "REMOTE_ADDR", "REMOTE_USER"]
        if has_own_middleware():
            unseen += [QUERY, SESSION_KEY]
    inputs |= {name: watcher.value_of(name) for name in unseen}
    for whole, prefix in ((EVERY_HEADER, ""), (COOKIE, COOKIE), (SESSION, SESSION)):
        if whole in inputs and isinstance(parts := inputs.pop(whole), dict):
            for name, value in parts.items():
                if not (whole == COOKIE and _ANALYTICS_COOKIE.match(name)):
                    inputs.setdefault(prefix + name, value)
    found, role_of = Context({}, set()), known_names().role_of
    for name, value in inputs.items():
        if (role := role_of(name)) == "input":
            found.inputs[name] = value
        elif role == "incidental":
            found.incidental.add(name)
    return found


def has_own_middleware() -> bool:
    return not all(name.startswith(_KNOWN_MIDDLEWARE) for name in settings.MIDDLEWARE)


def _is_djangos(name: str) -> bool:
    """Django makes the session, the user and the CSRF token from these, and those are watched instead."""
    if name.startswith(COOKIE):
        return name.removeprefix(COOKIE) in (settings.SESSION_COOKIE_NAME, settings.CSRF_COOKIE_NAME)
    return name in ("HTTP_COOKIE", "CSRF_COOKIE") or bool(_SESSION_UPKEEP.fullmatch(name))


def is_request_id(name: str) -> bool:
    return known_names().role_of(name) == "request-id"


def identity(value: Any) -> Any:
    """Return `value` as plain data. A row is known by its primary key, since two may print alike.

    Stored idempotency keys are made from the result, so its form must not change. That is why this is
    separate from `watcher.plain`, which also gives up on large values.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [identity(part) for part in value]
    if isinstance(value, dict):
        return {str(name): identity(part) for name, part in value.items()}
    if getattr(value, "pk", None) is not None:
        return identity(value.pk)
    if _is_nameless(value):
        raise TypeError(f"A {value.__class__.__name__} cannot tell callers apart. Return its id instead.")
    return str(value)


def _is_nameless(value: Any) -> bool:
    """Return whether `str(value)` is only a memory address, which changes and may be reused."""
    kind = value.__class__
    return kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__
