"""Serves a read from the data cache, and calls the upstream on a miss."""

import json
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from http import HTTPStatus

from cache_app import Result, current_load, data_cache
from outbound.forwarding import secrets_of
from relay import calls, events, headers, responses
from relay.access import Route
from relay.reads import rules
from relay.reads.cacheability import Cacheability, cacheability, is_private, revalidation
from relay.responses import UpstreamResponse
from seawall import problems
from seawall.errors import SeawallError, Unavailable
from seawall.limits import thread_budget

Stored = tuple[int, dict[str, str], bytes]  # A plain tuple, so that stored pickles name none of our classes.

_FINAL_STATUSES = range(200, 600)
_CACHE_STATUS = {  # As RFC 9211 writes it.
    "hit": "seawall; hit",
    "miss": "seawall; fwd=miss",
    "failed": "seawall; fwd=miss",
    "revalidated": "seawall; fwd=stale; fwd-status=304",
    "stale": "seawall; fwd=stale; detail=stale-if-error",
    "slow": "seawall; fwd=stale; detail=soft-timeout",
}


@dataclass(frozen=True)
class Read:
    response: UpstreamResponse
    result: str  # A key of _CACHE_STATUS.
    age: float = 0

    def for_caller(self, route: Route, target: str, sent: Mapping[str, str]) -> UpstreamResponse:
        events.read(upstream=route.name, result=self.result)
        relocated = responses.relocated(self.response, route, target)
        status, received, body = responses.conditional(relocated, sent)
        own = {"cache-status": _CACHE_STATUS[self.result], "age": str(int(self.age))}
        return UpstreamResponse(status, received | own, body)


class UpstreamFailed(SeawallError):
    """Raised by the loader for a failure status, because the cache serves stale only on an exception.

    Waiters in other processes receive only its numeric and short text attributes, and None for the rest.
    """

    def __init__(self, response: UpstreamResponse, *, private: bool) -> None:
        super().__init__(f"The upstream answered {response.status}.")
        self.status = response.status
        self.retry_after = response.headers.get("retry-after")
        self.shared = None if private else json.dumps([response.headers, response.body.decode("latin-1")])

    def for_waiter(self) -> UpstreamResponse:
        if self.shared is None:
            return self.as_problem()
        received, text = json.loads(self.shared)
        return UpstreamResponse(self.status, received, text.encode("latin-1"))

    def as_problem(self) -> UpstreamResponse:
        received = {"content-type": problems.CONTENT_TYPE}
        if self.retry_after:
            received["retry-after"] = self.retry_after
        status = self.status if self.status in _FINAL_STATUSES and self.status in list(HTTPStatus) else 502
        return UpstreamResponse(status, received, problems.document(status, "upstream_failed", str(self)))


def read(route: Route, target: str, forwarded: Mapping[str, str]) -> Read:
    entry = rules.entry_for(route, target, forwarded)
    loader = _Loader(route, target, forwarded, entry)
    started = time.monotonic()
    try:
        found = _fetch(route, entry, loader)
    except UpstreamFailed as failure:
        if failure.status not in _FINAL_STATUSES:
            return Read(failure.as_problem(), "failed")
        return Read(loader.failure or failure.for_waiter(), "failed")
    if found.stale:
        soft_timeout = route.relay.soft_timeout
        result = "slow" if soft_timeout and time.monotonic() - started >= soft_timeout else "stale"
    else:
        result = "hit" if found.hit else "revalidated" if loader.revalidated else "miss"
    return Read(UpstreamResponse(*found.value), result, found.age)


def from_memory(route: Route, target: str, forwarded: Mapping[str, str]) -> Read | None:
    """Return the read if it is cached in this process's memory. This never blocks."""
    found = data_cache.peek(rules.entry_for(route, target, forwarded).key, shared=True)
    return Read(UpstreamResponse(*found.value), "hit", found.age) if found else None


def _fetch(route: Route, entry: rules.ReadRules, loader: "_Loader") -> Result[Stored]:
    # The session counts threads that call the upstream. Threads that wait for their result must count too.
    limited = route.upstream.max_concurrency is not None
    try:
        with thread_budget.because_of("upstream", route.name) if limited else nullcontext():
            return data_cache.fetch(
                entry.key,
                loader,
                shared=True,
                ttl=entry.ttl,
                tags=entry.tags,
                stale_if_error=entry.stale_if_error,
                soft_timeout=route.relay.soft_timeout,
            )
    except Unavailable as error:
        if isinstance(error, thread_budget.OverBudget) and error.retry_when:
            if not error.retry_when.done() or error.retry_when.result() is not None:
                raise  # The server entry runs the request again when the load has ended.
            error.retry_when = None  # This request would have led the load, so there is nothing to wait for.
        events.read(upstream=route.name, result="failed")
        raise


@dataclass
class _Loader:
    route: Route
    target: str
    forwarded: Mapping[str, str]
    entry: rules.ReadRules
    failure: UpstreamResponse | None = None  # The full response. Waiters may get only a summary.
    revalidated: bool = False

    def __call__(self) -> Stored:
        load = current_load()
        before = UpstreamResponse(*load.stale.value) if load.stale else None
        condition = revalidation(before.headers) if before and before.status == 200 else {}
        raw = calls.get(self.route, self.target, {**self.forwarded, **condition})
        received = headers.to_caller(self.route, raw.headers)
        body = secrets_of(self.route.name).redact_body(raw.content, raw.status_code)
        response = UpstreamResponse(raw.status_code, received, body)
        if before and condition and response.status == 304:
            self.revalidated = True
            # Many servers label even this empty body with their default type.
            updates = {name: value for name, value in received.items() if not name.startswith("content-")}
            response = before._replace(headers=before.headers | updates)
        match cacheability(response.status, raw.headers):
            case Cacheability.FAILURE:
                self.failure = response
                raise UpstreamFailed(response, private=is_private(raw.headers))
            case Cacheability.STORE:
                pass
            case Cacheability.STORE_BRIEFLY if self.entry.not_found_ttl:
                load.ttl = self.entry.not_found_ttl
                load.skip_stale()
            case chosen:
                (load.keep_private if chosen is Cacheability.PRIVATE else load.skip_store)()
        load.drop_stale()  # Otherwise the next outage would serve what the upstream has deleted or forbidden.
        return response.status, response.headers, response.body
