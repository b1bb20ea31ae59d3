"""Answers one request to a cached view."""

import hashlib
import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn

from django.http import HttpResponse, HttpResponseBase
from django.http.request import HttpHeaders
from django.utils.cache import get_conditional_response, patch_cache_control, patch_vary_headers
from django.utils.http import http_date, parse_http_date_safe

from cache_app.config import OutputPolicy
from cache_app.data.cache import data_cache
from cache_app.data.entry import Result
from cache_app.data.keys import filled, fitted_tags
from cache_app.data.levels import levels
from cache_app.data.load_context import Load, current_load
from cache_app.data.transactions import overlays
from cache_app.output import pages, public, stale, variants, view_errors
from cache_app.output.audience import Audience, Scope, audience_of
from cache_app.output.history import HIT, STALE, STORED, ViewHistory
from cache_app.output.pages import Page, Variant
from cache_app.output.view_errors import Attempt, ViewFailed
from seawall.http.layers import Proceed, ViewCall
from seawall.http.watcher import COOKIE, EVERY_HEADER, QUERY, SESSION, Inputs, Watcher
from seawall.internals.django import resource_closers

# If a cached page was made for other values of its inputs, a further key is derived from them. Each step
# adds inputs, so few steps are needed.
MAX_STEPS = 6

OUTAGE = "_seawall_outage"  # An attribute of the request.

Tagger = Callable[..., Iterable[str]]


@dataclass
class Outage:
    """The request has no transaction, so its view must not run."""

    error: Exception
    has_page: bool = False

    def fail(self) -> NoReturn:
        raise self.error


class CachedView(NamedTuple):
    policy: OutputPolicy
    tagger: Tagger | None
    scope: Scope | None
    history: ViewHistory


class CachedRequest:
    audience: Audience
    read: Inputs  # By the view.

    def __init__(self, call: ViewCall, proceed: Proceed, view: CachedView) -> None:
        self.call = call
        self.request = call.http_request
        self.watcher = Watcher.of(self.request)
        self.outage: Outage | None = vars(self.request).get(OUTAGE)
        self.proceed: Proceed = proceed if self.outage is None else self.outage.fail
        self.attempt = Attempt(call, self.proceed)
        self.stale_rules: stale.StaleRules | None = None
        self.view = view
        self.policy = view.policy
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
        meta = self.watcher.sent
        if pages.has_body(meta.get("CONTENT_LENGTH"), meta.get("HTTP_TRANSFER_ENCODING")):
            return self._unstored(self._uncached(), "body", "fwd=bypass; detail=body")
        tags = self._tags()
        if (audience := self._audience()) is None:
            return self._unstored(self._uncached(), "credentials", "fwd=bypass; detail=credentials")
        self.audience = audience
        version = levels().memory.version
        key = self.watcher.aside(
            pages.page_key, self.call, self.policy, audience.key, audience.context, depth
        )
        result = self._find_or_compute(key, tags)
        if result is None and self.attempt.failure is not None:
            return self._unstored(self.attempt.outcome(), "status", "fwd=miss; detail=status")
        if result is None:
            return self._unstored(self._uncached(), "vary-miss", "fwd=vary-miss")
        if (page := result.value) is None:
            assert self.computed is not None
            return self._unstored(self.computed, str(self.refusal), f"fwd=miss; detail={self.refusal}")
        if self.policy.public and not audience.key and not result.stale:
            public.propose(self.request, page, result, version, self.policy)
        return self._served(page, result)

    def _audience(self) -> Audience | None:
        return audience_of(self.call, self.watcher, self.policy.per_user, self.view.scope)

    def _find_or_compute(self, key: str, tags: set[str]) -> Result[Page | None] | None:
        for _ in range(MAX_STEPS):
            try:
                result = self._fetch(key, tags)
            except stale.OtherVariant as found:
                result = found.result
            except ViewFailed:  # There is no stale page to serve after all.
                if self.attempt.failure is None:
                    continue
                return None
            if result.value is None or self.computed is not None or self.attempt.failure is not None:
                return result
            if (other := self._mismatch(result.value)) is None:
                return result
            key = pages.PREFIX + pages.digest(key, other, result.value.lineage)
        return None

    def _fetch(self, key: str, tags: set[str]) -> Result[Page | None]:
        policy = self.policy
        if policy.stale_for:
            # With `reuse`, the data cache would go to Redis even for a fresh page.
            if not overlays() and (fresh := data_cache.peek(key, shared=True)):
                return fresh
            self.stale_rules = stale.StaleRules(policy, lambda page: self._mismatch(page) is None)
        return data_cache.fetch(
            key,
            self._compute,
            ttl=policy.ttl,
            stale_if_error=policy.stale_for,
            reuse=self.stale_rules,
            tags=tags,
            jitter=0,
            shared=True,
        )

    def _mismatch(self, page: Page) -> Any:
        return variants.mismatch(page, self.watcher, self.audience.context, self.view.history.varies_by)

    def _uncached(self) -> HttpResponseBase:
        response = self.proceed()
        return response if isinstance(response, HttpResponseBase) else self.call.render(response)

    def _tags(self) -> set[str]:
        tags = {filled(tag, self.call.kwargs) for tag in self.policy.tags}
        if self.view.tagger is not None:
            more = self.view.tagger(self.call.request, **self.call.kwargs)
            tags.update([more] if isinstance(more, str) else more)
        return fitted_tags(tags)

    def _compute(self) -> Page | None:
        """Runs the view. Returns None, to this caller alone, if the response may not be stored."""
        load, context = current_load(), self.audience.context
        # The view may change these, and the next request is compared before its view has run.
        before = {name: self.watcher.value_of(name) for name in context.incidental}
        try:
            with self.watcher.recording() as self.read, self._noting_changes():
                self.computed = response = self._run_view(load)
        except ViewFailed:
            assert self.stale_rules is not None
            if self.refusal == "session":  # Django saves a half-changed session unless it sees the error.
                self.stale_rules.refuse_all()
            if not self.stale_rules.allows(load.stale):
                load.keep_private()
            raise
        except BaseException as error:
            load.keep_private()  # An error can be as personal as a page.
            if isinstance(error, view_errors.ANSWERS):
                stale.drop(load)
            raise
        varied = pages.vary_inputs(getattr(response, "headers", {}))  # Django explains a missing response.
        inputs = variants.inputs_of(self.read, before, whole_query=self.policy.vary_by_query is None)
        inputs = {name: self.watcher.value_of(name) for name in varied} | inputs
        self.refusal = (
            ("status" if self.attempt.has_raised else None)
            or pages.why_unstorable(response, self.policy, self.audience.is_one_caller)
            or pages.why_personal(self.request, response)
            or self.refusal
            or (None if load._stores else "view")
            or ("nested" if self.has_nested else None)  # It would outlive the inner one's lifetime and tags.
            or ("vary" if EVERY_HEADER in inputs else None)
            or self._why_restricted(response)
        )
        if self.refusal:
            load.keep_private()
            if not view_errors.is_error(response):
                stale.drop(load)
            return None
        load.drop_stale()  # The data cache may yet refuse the page.
        if view_errors.is_error(response):
            load.skip_stale()
        assert isinstance(response, HttpResponse)
        self._label(response, variants.with_sources(context.inputs | inputs, before))
        if self.request.method == "HEAD":
            inputs["REQUEST_METHOD"] = "HEAD"  # The view may have left the body out.
        headers, marks = tuple(response.items()), pages.marks_on(response)
        variant = variants.variant_of(inputs, before)
        return Page(
            response.status_code, headers, response.content, variant, marks, self._lineage(load, variant)
        )

    def _run_view(self, load: Load) -> HttpResponseBase:
        if self.stale_rules is not None and self.call.is_drf and self.call.view is not None:
            stale.skip_after_object_permissions(self.call.view, load)
        if self.stale_rules is not None and load.stale is not None:
            return self.attempt.run()
        return self.call.render(self.proceed())

    def _lineage(self, load: Load, variant: Variant) -> str:
        if not self.policy.stale_for:
            return ""
        old: Page | None = None if load.stale is None else load.stale.value
        if old is not None and (old.variant.inputs, old.variant.values) == (variant.inputs, variant.values):
            return old.lineage
        return secrets.token_hex(8)

    @contextmanager
    def _noting_changes(self) -> Iterator[None]:
        """A hit would skip the view's changes to the session or the CSRF token, but not the middleware's."""
        session: Any = getattr(self.request, "session", None)
        had_token = "CSRF_COOKIE_NEEDS_UPDATE" in self.request.META
        if was_modified := getattr(session, "modified", False):
            session.modified = False
        try:
            yield
        finally:
            if "CSRF_COOKIE" in self.read or ("CSRF_COOKIE_NEEDS_UPDATE" in self.request.META) != had_token:
                self.refusal = "csrf-token"
            elif getattr(session, "modified", False):
                self.refusal = "session"
            if was_modified:
                session.modified = True

    def _why_restricted(self, response: Any) -> str | None:
        if not self.call.is_drf and hasattr(response, "renderer_context"):
            return "inner-drf-view"  # Its permissions would not run on a hit.
        if variants.shows_request_id(response, self.read):
            return "request-id"
        if not self.audience.is_one_caller and (
            (now := self._audience()) is None or now.key != self.audience.key
        ):
            return "credentials"  # The view itself authenticated the caller.
        return None

    def _label(self, response: HttpResponse, inputs: Inputs) -> None:
        response.setdefault("ETag", f'"{hashlib.sha256(response.content).hexdigest()[:32]}"')
        response.setdefault("Last-Modified", http_date(time.time()))
        if self.policy.vary_by_header:
            patch_vary_headers(response, self.policy.vary_by_header)
        if self.policy.cache_control:
            response["Cache-Control"] = self.policy.cache_control
        is_private = bool(self.audience.key)
        if "Cache-Control" in response:  # A CDN may keep it, and cannot see what was read.
            for name, value in sorted(inputs.items()):
                if name.startswith((COOKIE, SESSION)):
                    patch_vary_headers(response, ["Cookie"])
                    is_private |= name.startswith(SESSION) and bool(value)
                elif header := HttpHeaders.parse_header_name(name):
                    patch_vary_headers(response, [header])
                elif value is not None and not name.startswith(QUERY):
                    is_private = True  # `Vary` cannot name it, as with the client's address.
        if is_private:
            patch_cache_control(response, private=True)

    def _served(self, page: Page, result: Result[Any]) -> HttpResponseBase:
        response = self.computed if self.computed is not None else page.response()
        if response.status_code == 200:
            modified = parse_http_date_safe(response["Last-Modified"])
            conditional = get_conditional_response(self.request, response["ETag"], modified, response)  # type: ignore[arg-type]
            response = response if conditional is None else conditional
        history = self.view.history
        history.note(self.call.name, STALE if result.stale else HIT if self.computed is None else STORED)
        if self.outage is not None:
            self.outage.has_page = True
        if (failure := self.attempt.failure) is not None:
            view_errors.report(self.request, failure)
            if isinstance(failure, HttpResponseBase):  # A stream may hold a file or a permit.
                resource_closers(response).extend(resource_closers(failure))
        resource_closers(response).append(partial(history.note_final, response.headers))
        if result.hit:
            response["Age"] = str(int(result.age))
            return _report(response, self._status_of_hit(result))
        return _report(response, "fwd=miss; stored" if result.source == "load" else "fwd=miss; collapsed")

    def _status_of_hit(self, result: Result[Any]) -> str:
        if not result.stale:
            return f"hit; ttl={max(0, int(result.ttl))}"
        ttl = min(-1, math.floor(result.ttl))
        if self.attempt.failure is None and -result.ttl < self.policy.stale_while_revalidate:
            return f"hit; detail=stale-while-revalidate; ttl={ttl}"
        return f"fwd=stale; detail=stale-if-error; ttl={ttl}"

    def _unstored(self, response: HttpResponseBase, why: str, status: str) -> HttpResponseBase:
        self.view.history.note(self.call.name, why)
        if self.policy.cache_control and isinstance(response, HttpResponseBase):
            response.setdefault("Cache-Control", "private")  # A CDN must not share it either.
        return _report(response, status)


def _report(response: HttpResponseBase, status: str) -> HttpResponseBase:
    if isinstance(response, HttpResponseBase):  # Django explains a view that returns something else.
        earlier = response.get("Cache-Status")
        response["Cache-Status"] = f"{earlier}, seawall; {status}" if earlier else f"seawall; {status}"
    return response
