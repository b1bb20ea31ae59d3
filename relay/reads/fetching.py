"""Serves a read from the data cache, and calls the upstream on a miss."""

import json
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

from requests import Response

import outbound
from cache_app import Result, current_load, data_cache
from outbound.forwarding import is_decoded, read_whole
from relay import calls, events, responses, rewriting
from relay.incoming import Incoming
from relay.reads import rules
from relay.reads.cacheability import Cacheability, cacheability, is_private, revalidation
from relay.responses import UpstreamResponse
from seawall import problems
from seawall.cancellation.io_modes import SYNC, IOMode
from seawall.config.relay import READS
from seawall.errors import SeawallError, Unavailable
from seawall.limits import thread_budget

Stored = tuple[int, dict[str, str], bytes]  # A plain tuple, so that stored pickles name none of our classes.

# Stands for a response that is endless or too large for the cache, so that its callers stream it themselves.
_STREAM_IT: Stored = (0, {}, b"")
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
    key: str = ""

    @property
    def upstream_age(self) -> int:
        """How long the response had been in the upstream's own caches."""
        age = self.response.headers.get("age", "")
        return int(age) if age.isascii() and age.isdigit() and len(age) <= 10 else 0

    def for_caller(self, request: Incoming) -> UpstreamResponse:
        events.read(upstream=request.route.name, result=self.result)
        response = request.with_relay_urls(self.response)
        status, received, body = (
            responses.conditional(response, request.sent) if request.method in READS else response
        )
        own = {"cache-status": _CACHE_STATUS[self.result], "age": str(int(self.upstream_age + self.age))}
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


async def read(request: Incoming, body: bytes, io: IOMode) -> Read | None:
    """None means that the response has to be streamed."""
    loader = _Loader(request, body)
    started = time.monotonic()
    try:
        found = await _fetch(loader, io)
    except UpstreamFailed as failure:
        if failure.status not in _FINAL_STATUSES:
            return Read(failure.as_problem(), "failed")
        return Read(loader.failure or failure.for_waiter(), "failed")
    if found.value[0] == _STREAM_IT[0]:
        return None
    if found.stale:
        soft_timeout = request.route.relay.soft_timeout
        result = "slow" if soft_timeout and time.monotonic() - started >= soft_timeout else "stale"
    else:
        result = "hit" if found.hit else "revalidated" if loader.revalidated else "miss"
    return Read(UpstreamResponse(*found.value), result, found.age)


def from_memory(request: Incoming) -> Read | None:
    """Return a read without a body if it is cached in this process's memory. This never blocks."""
    key = _Loader(request, b"").entry.key
    found = data_cache.peek(key, shared=True)
    if found is None or found.value[0] == _STREAM_IT[0]:
        return None
    return Read(UpstreamResponse(*found.value), "hit", found.age, key)


async def _fetch(loader: "_Loader", io: IOMode) -> Result[Stored]:
    route, entry = loader.request.route, loader.entry
    options: Any = {"ttl": entry.ttl, "tags": entry.tags, "stale_if_error": entry.stale_if_error}
    options |= {"soft_timeout": route.relay.soft_timeout, "shared": True}
    # The session counts threads that call the upstream. Threads that wait for their result must count too.
    limited = route.upstream.max_concurrency is not None
    try:
        if io is not SYNC:
            return await data_cache.afetch(entry.key, partial(loader.load, io), **options)
        with thread_budget.because_of("upstream", route.name) if limited else nullcontext():
            return data_cache.fetch(entry.key, lambda: SYNC.run(loader.load(SYNC)), **options)
    except Unavailable as error:
        if isinstance(error, thread_budget.OverBudget) and error.retry_when:
            if not error.retry_when.done() or error.retry_when.result() is not None:
                raise  # The server entry runs the request again when the load has ended.
            error.retry_when = None  # This request would have led the load, so there is nothing to wait for.
        events.read(upstream=route.name, result="failed")
        raise


class _Loader:
    def __init__(self, request: Incoming, body: bytes) -> None:
        self.request = request
        self._method = "GET" if request.method == "HEAD" else request.method
        self._forwarded, self._body = request.forwarded(), body
        self.entry = rules.entry_for(request.route, request.target, self._forwarded, self._method, body)
        self.failure: UpstreamResponse | None = None  # The full response. Waiters may get only a summary.
        self.revalidated = False

    async def load(self, io: IOMode) -> Stored:
        load = current_load()
        before = UpstreamResponse(*load.stale.value) if load.stale else None
        revalidates = before and before.status == 200 and self._method == "GET"
        condition = revalidation(before.headers) if before and revalidates else {}
        if (fetched := await self._call(condition, io)) is None:
            load.skip_stale()
            load.drop_stale()
            return _STREAM_IT
        raw, response = fetched
        if before and condition and response.status == 304:
            self.revalidated = True
            # Many servers label even this empty body with their default type.
            updates = {
                name: value for name, value in response.headers.items() if not name.startswith("content-")
            }
            kept = {name: value for name, value in before.headers.items() if name != "age"}
            response = before._replace(headers=kept | updates)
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

    async def _call(
        self, condition: Mapping[str, str], io: IOMode
    ) -> tuple[Response, UpstreamResponse] | None:
        request, route, sent = self.request, self.request.route, {**self._forwarded, **condition}
        try:
            with await calls.read(
                route, self._method, request.target, sent, self._body, io, request.streams
            ) as raw:
                if request.streams and _cannot_be_held(raw, route.relay.max_response_size):
                    return None
                body = await read_whole(raw)
        except outbound.ResponseTooLarge:
            if request.streams:
                return None
            raise
        received = route.headers.to_caller(raw.headers, decoded=is_decoded(raw))
        if replacer := rewriting.secret_replacer(route, raw.status_code, received):
            body = replacer.whole(body)
        return raw, UpstreamResponse(raw.status_code, received, body)


def _cannot_be_held(response: Response, limit: int) -> bool:
    length = response.headers.get("content-length", "")
    is_endless = response.headers.get("content-type", "").startswith("text/event-stream")
    return is_endless or (length.isdecimal() and len(length) < 20 and int(length) > limit)
