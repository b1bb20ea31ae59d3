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
from cache_app.data.levels import levels
from cache_app.data.load import current_load
from cache_app.data.names import fitted_tags
from cache_app.output import credentials, public
from cache_app.output.observing import COOKIE, EVERY_HEADER, observing, personal_sign
from cache_app.output.pages import (
    PREFIX,
    Page,
    digest,
    has_body,
    marks_on,
    page_key,
    values_of,
    vary_inputs,
    why_unstorable,
)
from seawall.config.cache import OutputPolicy
from seawall.http.layers import Proceed, ViewCall

# A page that turns out to be for other inputs leads to a further key. Each step adds inputs, so few follow.
MAX_STEPS = 4

Tagger = Callable[..., Iterable[str]]


class Visit:
    def __init__(self, call: ViewCall, proceed: Proceed, policy: OutputPolicy, tagger: Tagger | None) -> None:
        self.call = call
        self.request = call.http_request
        self.proceed = proceed
        self.policy = policy
        self.tagger = tagger
        self.private = False
        self.computed: HttpResponseBase | None = None
        self.refusal: str | None = None
        self.holds_another = False

    def answer(self) -> HttpResponseBase:
        around: list[Visit] = vars(self.request).setdefault("_seawall_visits", [])
        for visit in around:
            visit.holds_another = True
        around.append(self)
        try:
            return self._answer(depth=len(around))
        finally:
            around.remove(self)

    def _answer(self, depth: int) -> HttpResponseBase:
        meta = self.request.META
        if has_body(meta.get("CONTENT_LENGTH"), meta.get("HTTP_TRANSFER_ENCODING")):
            return self._unstored(self.proceed(), "fwd=bypass; detail=body")
        identity = credentials.identity(self.call)
        if identity is None or (identity and not self.policy.per_user):
            return self._unstored(self.proceed(), "fwd=bypass; detail=credentials")
        self.private = bool(identity)
        mark = levels().memory.mark
        key = page_key(self.call, self.policy, identity, depth)
        tags = self._tags()
        for _ in range(MAX_STEPS):
            result = data_cache.fetch(
                key, self._compute, ttl=self.policy.ttl, tags=tags, jitter=0, shared=True
            )
            if (page := result.value) is None:
                assert self.computed is not None
                return self._unstored(self.computed, f"fwd=miss; detail={self.refusal}")
            values = values_of(meta, self.request.COOKIES, page.inputs)
            if self.computed is not None or values == page.made_for:
                if self.policy.public and not self.private:
                    public.nominate(self.request, page, result, mark, self.policy)
                return self._served(page, result)
            key = PREFIX + digest(key, values)
        return self._unstored(self.proceed(), "fwd=vary-miss")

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
        inputs = seen.inputs | vary_inputs(response)
        self.refusal = (
            why_unstorable(response, self.policy, self.private)
            or personal_sign(self.request, response)
            or (None if load._stores else "view")
            or (
                "nested" if self.holds_another else None
            )  # It would outlive the inner one's lifetime and tags.
            or ("session" if seen.read_session else None)
            or ("vary" if EVERY_HEADER in inputs else None)
            or self._access_sign(response)
        )
        if self.refusal:
            load.keep_private()
            return None
        assert isinstance(response, HttpResponse)
        self._label(response, inputs)
        if self.request.method == "HEAD":
            inputs.add("REQUEST_METHOD")  # The view may have left the body out.
        ordered = tuple(sorted(inputs))
        made_for = values_of(seen.meta, seen.cookies, ordered)
        return Page(
            response.status_code,
            tuple(response.items()),
            response.content,
            frozenset(load.tags),
            ordered,
            made_for,
            marks_on(response),
        )

    def _access_sign(self, response: Any) -> str | None:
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
            response.setdefault("Cache-Control", "private")  # What we may not share, a CDN may not either.
        return _report(response, status)


def _report(response: HttpResponseBase, status: str) -> HttpResponseBase:
    if isinstance(response, HttpResponseBase):  # Django explains a view that returns something else.
        earlier = response.get("Cache-Status")
        response["Cache-Status"] = f"{earlier}, seawall; {status}" if earlier else f"seawall; {status}"
    return response
