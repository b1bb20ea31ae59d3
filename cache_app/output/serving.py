"""Answers one request to a cached view."""

import hashlib
import time
from collections.abc import Callable, Iterable
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.http.request import HttpHeaders
from django.utils.cache import get_conditional_response, patch_cache_control, patch_vary_headers
from django.utils.http import http_date, parse_http_date_safe

from cache_app.data.cache import data_cache
from cache_app.data.entry import Result
from cache_app.data.keys import fitted_tags
from cache_app.data.levels import levels
from cache_app.data.load_context import current_load
from cache_app.output import credentials, pages, public
from cache_app.output.observing import COOKIE, EVERY_HEADER, observing, why_personal
from cache_app.output.pages import Page
from seawall.config.cache import OutputPolicy
from seawall.http.layers import Proceed, ViewCall

# If a cached page was made for other header or cookie values, a further key is derived from them. Each step
# adds inputs, so few steps are needed.
MAX_STEPS = 4

Tagger = Callable[..., Iterable[str]]


class CachedRequest:
    def __init__(self, call: ViewCall, proceed: Proceed, policy: OutputPolicy, tagger: Tagger | None) -> None:
        self.call = call
        self.request = call.http_request
        self.proceed = proceed
        self.policy = policy
        self.tagger = tagger
        self.private = False
        self.computed: HttpResponseBase | None = None
        self.refusal: str | None = None
        self.has_nested = False

    def answer(self) -> HttpResponseBase:
        around: list[CachedRequest] = vars(self.request).setdefault("_seawall_cached_requests", [])
        for outer in around:
            outer.has_nested = True
        around.append(self)
        try:
            return self._answer(depth=len(around))
        finally:
            around.remove(self)

    def _answer(self, depth: int) -> HttpResponseBase:
        meta = self.request.META
        if pages.has_body(meta.get("CONTENT_LENGTH"), meta.get("HTTP_TRANSFER_ENCODING")):
            return self._unstored(self._uncached(), "fwd=bypass; detail=body")
        identity = credentials.identity(self.call) if self.call.ninja_caller is None else None
        if identity is None or (identity and not self.policy.per_user):
            return self._unstored(self._uncached(), "fwd=bypass; detail=credentials")
        self.private = bool(identity)
        version = levels().memory.version
        key = pages.page_key(self.call, self.policy, identity, depth)
        tags, ttl = self._tags(), self.policy.ttl
        for _ in range(MAX_STEPS):
            result = data_cache.fetch(key, self._compute, ttl=ttl, tags=tags, jitter=0, shared=True)
            if (page := result.value) is None:
                assert self.computed is not None
                return self._unstored(self.computed, f"fwd=miss; detail={self.refusal}")
            values = pages.values_of(meta, self.request.COOKIES, page.inputs)
            if self.computed is not None or values == page.made_for:
                if self.policy.public and not self.private:
                    public.propose(self.request, page, result, version, self.policy)
                return self._served(page, result)
            key = pages.PREFIX + pages.digest(key, values)
        return self._unstored(self._uncached(), "fwd=vary-miss")

    def _uncached(self) -> HttpResponseBase:
        response = self.proceed()
        return response if isinstance(response, HttpResponseBase) else self.call.render(response)

    def _tags(self) -> set[str]:
        tags = {tag.format_map(self.call.kwargs) for tag in self.policy.tags}
        if self.tagger is not None:
            more = self.tagger(self.call.request, **self.call.kwargs)
            tags.update([more] if isinstance(more, str) else more)
        return fitted_tags(tags)

    def _compute(self) -> Page | None:
        """Runs the view. Returns None, to this caller alone, if the response may not be stored."""
        load = current_load()
        try:
            with observing(self.request) as seen:
                self.computed = response = self.call.render(self.proceed())
        except BaseException:
            load.keep_private()  # An error can be as personal as a page.
            raise
        inputs = seen.inputs | pages.vary_inputs(response)
        self.refusal = (
            pages.why_unstorable(response, self.policy, self.private)
            or why_personal(self.request, response)
            or (None if load._stores else "view")
            or ("nested" if self.has_nested else None)  # It would outlive the inner one's lifetime and tags.
            or ("session" if seen.read_session else None)
            or ("vary" if EVERY_HEADER in inputs else None)
            or self._why_restricted(response)
        )
        if self.refusal:
            load.keep_private()
            return None
        assert isinstance(response, HttpResponse)
        self._label(response, inputs)
        if self.request.method == "HEAD":
            inputs.add("REQUEST_METHOD")  # The view may have left the body out.
        ordered = tuple(sorted(inputs))
        made_for = pages.values_of(seen.meta, seen.cookies, ordered)
        headers, tags, marks = tuple(response.items()), frozenset(load.tags), pages.marks_on(response)
        return Page(response.status_code, headers, response.content, tags, ordered, made_for, marks)

    def _why_restricted(self, response: Any) -> str | None:
        if not self.call.is_drf and hasattr(response, "renderer_context"):
            return "inner-drf-view"  # Its permissions would not run on a hit.
        if not self.private and credentials.identity(self.call) != []:
            return "credentials"  # The view itself authenticated the caller.
        return None

    def _label(self, response: HttpResponse, inputs: set[str]) -> None:
        response.setdefault("ETag", f'"{hashlib.sha256(response.content).hexdigest()[:32]}"')
        response.setdefault("Last-Modified", http_date(time.time()))
        if self.policy.vary_by_header:
            patch_vary_headers(response, self.policy.vary_by_header)
        if self.policy.cache_control:
            response["Cache-Control"] = self.policy.cache_control
        by_address = False
        if "Cache-Control" in response:  # A CDN may keep it, and cannot see what the view read.
            for name in sorted(inputs):
                if name.startswith(COOKIE):
                    patch_vary_headers(response, ["Cookie"])
                elif header := HttpHeaders.parse_header_name(name):
                    patch_vary_headers(response, [header])
                else:
                    by_address = True
        if self.private or by_address:
            patch_cache_control(response, private=True)

    def _served(self, page: Page, result: Result[Any]) -> HttpResponseBase:
        response = self.computed if self.computed is not None else page.response()
        if response.status_code == 200:
            modified = parse_http_date_safe(response["Last-Modified"])
            conditional = get_conditional_response(self.request, response["ETag"], modified, response)  # type: ignore[arg-type]
            response = response if conditional is None else conditional
        if result.hit:
            response["Age"] = str(int(result.age))
            return _report(response, f"hit; ttl={max(0, int(result.ttl))}")
        return _report(response, "fwd=miss; stored" if result.source == "load" else "fwd=miss; collapsed")

    def _unstored(self, response: HttpResponseBase, status: str) -> HttpResponseBase:
        if self.policy.cache_control and isinstance(response, HttpResponseBase):
            response.setdefault("Cache-Control", "private")  # A CDN must not share it either.
        return _report(response, status)


def _report(response: HttpResponseBase, status: str) -> HttpResponseBase:
    if isinstance(response, HttpResponseBase):  # Django explains a view that returns something else.
        earlier = response.get("Cache-Status")
        response["Cache-Status"] = f"{earlier}, seawall; {status}" if earlier else f"seawall; {status}"
    return response
