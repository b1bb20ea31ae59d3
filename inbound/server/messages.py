"""Converts between ASGI or WSGI messages and Seawall's request and response types."""

from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import django
from django.core.exceptions import BadRequest
from django.core.handlers.wsgi import get_path_info, get_script_name
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from inbound import refusals
from seawall.errors import Reason
from seawall.http.front import FrontResponse, Head

Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Environ = dict[str, Any]
RequestT = TypeVar("RequestT", bound=HttpRequest)

_COOKIES_JOINED_BY = "; " if django.VERSION >= (6, 0) else ","


def asgi_head(scope: Message, forced_script_name: str | None) -> Head:
    headers: dict[str, str] = {}
    hidden = []
    for raw_name, raw_value in scope["headers"]:
        name = raw_name.decode("latin-1")
        if name in headers:
            headers[name] += (_COOKIES_JOINED_BY if name == "cookie" else ",") + raw_value.decode("latin-1")
        elif "_" not in name:  # Django drops these, since they could spoof a name with hyphens.
            headers[name] = raw_value.decode("latin-1")
        else:
            hidden.append((name, raw_value.decode("latin-1")))
    return Head(
        scope["method"],
        scope.get("scheme", "http"),
        scope["path"],
        scope["query_string"].decode("latin-1"),
        headers,
        forced_script_name or scope.get("root_path", ""),
        (scope.get("raw_path") or b"").decode("latin-1"),
        tuple(hidden),
    )


def wsgi_head(environ: Environ) -> Head:
    headers = {key[5:].replace("_", "-").lower(): environ[key] for key in environ if key[:5] == "HTTP_"}
    for key, name in (("CONTENT_TYPE", "content-type"), ("CONTENT_LENGTH", "content-length")):
        if environ.get(key):
            headers[name] = environ[key]
    script_name = get_script_name(environ).rstrip("/")
    return Head(
        environ["REQUEST_METHOD"].upper(),
        environ["wsgi.url_scheme"],
        f"{script_name}/{get_path_info(environ).replace('/', '', 1)}",
        environ.get("QUERY_STRING", ""),
        headers,
        script_name,
        environ.get("RAW_URI", "").partition("?")[0],
    )


def raw_uri(head: Head, target: str | None) -> str:
    """The path and query as they were sent. `target` is the server's record of the path, if it keeps one."""
    if not target:
        path = quote(head.path, safe="/:@!$&'()*+,;=")
    elif target.startswith("/"):
        path = target.partition("?")[0].partition("#")[0]
    else:  # A whole URL, as sent to a proxy.
        path = urlsplit(target).path
    return f"{path}?{head.query}" if head.query else path


def declared_length(head: Head) -> int:
    length = head.headers.get("content-length", "").strip() or "0"
    if not (length.isascii() and length.isdigit() and len(length) < 20):
        raise refusals.malformed("Content-Length")
    return int(length)


def request_from(make: Callable[..., RequestT], *arguments: Any) -> RequestT:
    """Build the request. Django cannot answer 400 this early, so bad input raises `Rejection`."""
    try:
        request = make(*arguments)
        if request.encoding:  # Django takes any codec for a charset, even "hex", and decodes the query in it.
            b"a".decode(request.encoding, "replace")
    except UnicodeDecodeError:
        raise refusals.malformed("query") from None
    except (BadRequest, LookupError, TypeError, ValueError):  # The type depends on Django's version.
        raise refusals.malformed("Content-Type") from None
    return request


def headers_of(response: HttpResponseBase) -> list[tuple[bytes, bytes]]:
    headers = [(name.encode("ascii"), value.encode("latin-1")) for name, value in response.items()]
    for cookie in response.cookies.values():
        headers.append((b"Set-Cookie", cookie.OutputString().encode("ascii")))
    return headers


def answer_of(response: HttpResponse) -> FrontResponse:
    """Convert a response that skipped the middleware, and so has no Content-Length yet."""
    response["Content-Length"] = len(response.content)
    return FrontResponse(response.status_code, headers_of(response), response.content)


def response_from(head: Head, future: Future[FrontResponse]) -> FrontResponse:
    """The result of a front responder's future, or an error response if it failed or timed out."""
    if not future.done():
        return answer_of(refusals.cancelled(head.method, head.path, Reason.DEADLINE))
    try:
        return future.result()
    except BaseException as error:
        return answer_of(refusals.failed(head.method, head.path, error))
