"""A stored response, whether one may be stored, and which requests it answers."""

import copy
import hashlib
import json
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.http.request import HttpHeaders
from django.utils import timezone, translation

from cache_app.config import OutputPolicy
from seawall.http.callers import Context
from seawall.http.layers import ViewCall
from seawall.internals.django import used_csp_nonce, used_messages

# The number is the version of `Page`.
PREFIX = "page:3:"

_encode = json.JSONEncoder(default=str, sort_keys=True).encode
_NEVER = frozenset({"no-store", "no-cache", "max-age=0", "s-maxage=0"})


class Variant(NamedTuple):
    """The request that a page was made for, beyond what its key says."""

    inputs: tuple[str, ...]  # What the view read.
    values: str  # A digest of their values.
    headers: dict[str, str]  # A digest of each incidental header that middleware read.


class Page(NamedTuple):
    status: int
    headers: tuple[tuple[str, str], ...]
    body: bytes
    variant: Variant
    marks: dict[str, Any]  # What decorators such as `xframe_options_exempt` left for middleware.
    # The keys of the other variants are derived from this. They become unreachable for good when this page
    # goes, since a stale one that no request can find would not be dropped when its view answers 404.
    lineage: str

    def response(self) -> HttpResponse:
        response = HttpResponse(self.body, status=self.status, headers=dict(self.headers))
        if not any(name.lower() == "content-type" for name, _ in self.headers):
            del response["Content-Type"]
        vars(response).update(copy.deepcopy(self.marks) if self.marks else ())
        return response


def marks_on(response: HttpResponse) -> dict[str, Any]:
    return {name: it for name, it in vars(response).items() if name.startswith(("xframe_options_", "_csp_"))}


def digest(*parts: Any) -> str:
    """Hash the parts, so that no key holds a URL, a header or a token in plain text."""
    return hashlib.sha256(_encode(parts).encode()).hexdigest()[:40]


def page_key(call: ViewCall, policy: OutputPolicy, audience: list[Any], context: Context, depth: int) -> str:
    request = call.http_request
    query: Any = request.META.get("QUERY_STRING", "")
    if policy.vary_by_query is not None:
        query = [request.GET.getlist(name) for name in policy.vary_by_query]
    drf = call.request
    negotiated = [drf.accepted_media_type, drf.accepted_renderer.format, drf.version] if call.is_drf else None
    return PREFIX + digest(
        [call.name, request.scheme, request.get_host(), request.path, policy.vary_by_query, query],
        [request.headers.get(name) for name in policy.vary_by_header],
        [settings.USE_I18N and translation.get_language(), timezone.get_current_timezone_name()],
        negotiated,
        [audience, sorted(item for item in context.inputs.items() if item[1] is not None)],
        [depth, _own_arguments(call)],
        # A HEAD's page cannot answer a GET, so it must not take the place of a GET's stale page.
        *(["HEAD"] if policy.stale_for and request.method == "HEAD" else []),
    )


def _own_arguments(call: ViewCall) -> list[Any]:
    """The view's arguments, if they came from another view or a decorator and so the path may not tell."""
    match = call.http_request.resolver_match
    if match is not None and (call.args, call.kwargs) == (match.args, match.kwargs):
        return []
    return [[getattr(it, "pk", None), repr(it)] for it in (*call.args, *chain(*call.kwargs.items()))]


def has_body(length: str | None, transfer_encoding: str | None) -> bool:
    """Some APIs take a query as the body of a GET, and no key holds that."""
    return bool(transfer_encoding) or length not in (None, "", "0")


def vary_inputs(headers: Mapping[str, str]) -> set[str]:
    names = filter(None, map(str.strip, headers.get("Vary", "").split(",")))
    return {name if name == "*" else HttpHeaders.to_wsgi_name(name) for name in names}


def why_unstorable(response: HttpResponseBase, policy: OutputPolicy, private_entry: bool) -> str | None:
    if not isinstance(response, HttpResponse):
        return "streaming"
    if response.status_code not in policy.statuses:
        return "status"
    directives = {part.lower().replace(" ", "") for part in response.get("Cache-Control", "").split(",")}
    names = directives | {directive.partition("=")[0] for directive in directives}
    if names & _NEVER or ("private" in names and not private_entry):
        return "cache-control"
    if len(response.content) > policy.max_size:
        return "size"
    return None


def why_personal(request: HttpRequest, response: HttpResponseBase) -> str | None:
    """The reason why the response is specific to this caller, or None if there is none."""
    if response.cookies or "Set-Cookie" in response:
        return "cookie"
    if used_messages(request):
        return "messages"
    return "csp-nonce" if used_csp_nonce(request) else None
