"""Serves a read from the data cache, and calls the upstream on a miss."""

import time
from collections.abc import Collection
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from cache_app import Result, Reuse
from cache_app.operations import literal_cache
from relay import events
from relay.admission.request import Incoming
from relay.config.schema import READS
from relay.messages.responses import UpstreamResponse, with_cache_status
from relay.reads import freshness, keys
from relay.reads.loader import STREAM, VARIES, Loader, Stored, UpstreamFailed
from seawall.cancellation.io_modes import SYNC, IOMode
from seawall.errors import Unavailable
from seawall.limits import thread_budget

_RELOAD = Reuse(alone=True, replaces=True)
_CACHE_STATUS = {  # As RFC 9211 writes it.
    "hit": "hit",
    "renewing": "hit; detail=stale-while-revalidate",
    "miss": "fwd=miss",
    "failed": "fwd=miss",
    "revalidated": "fwd=stale; fwd-status=304",
    "stale": "fwd=stale; detail=stale-if-error",
    "slow": "fwd=stale; detail=soft-timeout",
}


class Read(NamedTuple):
    response: UpstreamResponse
    result: str  # A key of _CACHE_STATUS.
    age: float = 0  # In this cache.
    key: str = ""

    def for_caller(self, request: Incoming) -> UpstreamResponse:
        events.read(upstream=request.route.name, result=self.result)
        response = self.response
        if request.method in READS:
            response = freshness.conditional(response, request.sent)
        status, received, body = request.with_relay_urls(response)
        received = with_cache_status(received, _CACHE_STATUS[self.result])
        received["age"] = str(int(freshness.age_of(received) + self.age))
        return UpstreamResponse(status, received, body)


class Lookup:
    """One request's use of the cache."""

    def __init__(self, request: Incoming, body: bytes = b"") -> None:
        self._request, self._body = request, body
        self._method = "GET" if request.method == "HEAD" else request.method
        self._forwarded = request.forwarded
        if request.method in READS and not freshness.CONDITIONS.isdisjoint(request.forwarded):
            # The cache fetches the whole response, and answers the conditions itself.
            self._forwarded = {k: it for k, it in request.forwarded.items() if k not in freshness.CONDITIONS}
        self._oldest = freshness.oldest_accepted(request.sent)
        self._tags = keys.tags_of(request.route, request.target, request.settings)
        self._vary_by(())

    def from_memory(self) -> Read | None:
        """The read if it is fresh in this process's memory. This never blocks."""
        while (found := literal_cache.peek(self._key, shared=True)) and found.value[0] == VARIES:
            self._vary_by(freshness.varies_by(found.value[1]))
        if found is None or found.value[0] == STREAM or self._reuse(found).alone:
            return None
        read = Read(UpstreamResponse(*found.value[:3]), "hit", found.age, self._key)
        return read if self._answers_conditions(read) else None

    @property
    def is_repeatable(self) -> bool:
        """Whether a request with the same keyed headers gets this one's hit for as long as it is fresh."""
        return not self._varied and self._oldest is None

    async def read(self, io: IOMode) -> Read | None:
        """None means that the request has to be sent on as it is."""
        if hit := self.from_memory():
            return hit
        while True:
            loader = Loader(self._request, self._method, self._forwarded, self._body, self._varied)
            started = time.monotonic()
            try:
                with loader.buffering:  # Or large bodies would pile up on their way to Redis.
                    found = await self._fetch(loader, io)
            except UpstreamFailed as failure:
                return Read(failure.response(loader.fetched), "failed")
            if found.value[0] == STREAM:
                return None
            if found.value[0] != VARIES or (found.source == "load" and loader.fetched):
                break
            self._vary_by(freshness.varies_by(found.value[1]))
        if found.source == "load" and loader.fetched:
            read = Read(loader.fetched, "revalidated" if loader.revalidated else "miss")
        else:
            read = Read(UpstreamResponse(*found.value[:3]), self._result(found, started), found.age)
        return read if found.stale or self._answers_conditions(read) else None

    def _vary_by(self, unkeyed: Collection[str]) -> None:
        """Set the key. `unkeyed` are the headers that it covers only because a response's `Vary` says so."""
        request, self._varied = self._request, unkeyed
        keyed = request.route.headers.keyed(self._forwarded) | {it: self._forwarded.get(it) for it in unkeyed}
        self._key = keys.key_of(
            request.route, self._method, request.target, keyed, self._body, request.settings, self._tags
        )

    def _reuse(self, found: Result[Stored] | None) -> Reuse:
        if found is None:
            return _RELOAD if self._oldest == 0 else Reuse()
        status, received, _, (ttl, if_error, while_revalidating) = found.value
        if status in (STREAM, VARIES):
            return Reuse()
        if self._oldest is not None and freshness.age_of(received) + found.age >= self._oldest:
            return _RELOAD
        # The upstream wants to be asked for each read, so this one must not wait for another's answer.
        is_single_use = not (ttl or while_revalidating) and self._request.settings.read_ttl is None
        return Reuse(if_error, while_revalidating, alone=is_single_use)

    def _answers_conditions(self, read: Read) -> bool:
        """Some APIs take If-Modified-Since as a filter, and give no date to compare it with."""
        is_dated = read.response.status != 200 or "last-modified" in read.response.headers
        sent = self._request.sent
        return is_dated or "if-modified-since" not in sent or "if-none-match" in sent

    def _result(self, found: Result[Stored], started: float) -> str:
        if not found.stale:
            return "hit" if found.hit else "miss"
        if -found.ttl < freshness.Freshness(*found.value[3]).stale_while_revalidate:
            return "renewing"
        soft_timeout = self._request.route.relay.soft_timeout
        return "slow" if soft_timeout and time.monotonic() - started >= soft_timeout else "stale"

    async def _fetch(self, loader: Loader, io: IOMode) -> Result[Stored]:
        route = self._request.route
        options: Any = {"tags": self._tags, "soft_timeout": route.relay.soft_timeout}
        options |= {"shared": True, "reuse": self._reuse}
        # The session counts threads that call the upstream. Those that wait for them must count too.
        limited = route.upstream.max_concurrency is not None
        try:
            if io is not SYNC:
                return await literal_cache.afetch(self._key, partial(loader.load, io), **options)
            with thread_budget.because_of("upstream", route.name) if limited else nullcontext():
                return literal_cache.fetch(self._key, lambda: SYNC.run(loader.load(SYNC)), **options)
        except Unavailable as error:
            if isinstance(error, thread_budget.OverBudget) and error.retry_when:
                if not error.retry_when.done() or error.retry_when.result() is not None:
                    raise  # The server entry runs the request again when the load has ended.
                # This request would have led the load, so there is nothing to wait for.
                error.retry_when = None
            events.read(upstream=route.name, result="failed")
            raise
