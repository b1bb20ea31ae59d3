"""A read: through the data cache, then the upstream's session."""

import json
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from http import HTTPStatus

from cache_app import Result, current_load, data_cache
from relay import answers, calls, events, headers
from relay.access import Route
from relay.answers import UpstreamResponse
from relay.reads import rules
from relay.reads.handling import Handling, handling, is_private, revalidation
from seawall import problems
from seawall.errors import SeawallError, Unavailable
from seawall.limits import thread_budget

Stored = tuple[int, dict[str, str], bytes]  # No class of ours goes into a stored pickle.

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
    answer: UpstreamResponse
    result: str  # A key of _CACHE_STATUS.
    age: float = 0

    def for_caller(self, route: Route, target: str, sent: Mapping[str, str]) -> UpstreamResponse:
        events.read(upstream=route.name, result=self.result)
        status, answered, body = answers.unless_known(answers.relocated(self.answer, route, target), sent)
        own = {"cache-status": _CACHE_STATUS[self.result], "age": str(int(self.age))}
        return UpstreamResponse(status, answered | own, body)


class UpstreamFailed(SeawallError):
    """Carries a failure status out of the loader: the cache falls back only on an exception.

    Those who waited in other processes get only its numbers and short text, and None for the rest.
    """

    def __init__(self, answer: UpstreamResponse, *, private: bool) -> None:
        super().__init__(f"The upstream answered {answer.status}.")
        self.status = answer.status
        self.retry_after = answer.headers.get("retry-after")
        self.shared = None if private else json.dumps([answer.headers, answer.body.decode("latin-1")])

    def for_waiter(self) -> UpstreamResponse:
        if self.shared is None:
            return self.as_problem()
        answered, text = json.loads(self.shared)
        return UpstreamResponse(self.status, answered, text.encode("latin-1"))

    def as_problem(self) -> UpstreamResponse:
        answered = {"content-type": problems.CONTENT_TYPE}
        if self.retry_after:
            answered["retry-after"] = self.retry_after
        status = self.status if self.status in _FINAL_STATUSES and self.status in list(HTTPStatus) else 502
        return UpstreamResponse(status, answered, problems.document(status, "upstream_failed", str(self)))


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
        patience = route.relay.soft_timeout
        result = "slow" if patience and time.monotonic() - started >= patience else "stale"
    else:
        result = "hit" if found.hit else "revalidated" if loader.revalidated else "miss"
    return Read(UpstreamResponse(*found.value), result, found.age)


def from_memory(route: Route, target: str, forwarded: Mapping[str, str]) -> Read | None:
    """It never blocks."""
    found = data_cache.peek(rules.entry_for(route, target, forwarded).key, shared=True)
    return Read(UpstreamResponse(*found.value), "hit", found.age) if found else None


def _fetch(route: Route, entry: rules.ReadRules, loader: "_Loader") -> Result[Stored]:
    # The session counts the threads that call the upstream. Those that wait for them count as well.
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
        if isinstance(error, thread_budget.OverBudget) and error.eases:
            if not error.eases.done() or error.eases.result() is not None:
                raise  # The server entry runs the request again when the load has ended.
            error.eases = None  # It would have been the first to load, so there is nothing to wait for.
        events.read(upstream=route.name, result="failed")
        raise


@dataclass
class _Loader:
    route: Route
    target: str
    forwarded: Mapping[str, str]
    entry: rules.ReadRules
    failure: UpstreamResponse | None = None  # All of it, which those who only waited may not get.
    revalidated: bool = False

    def __call__(self) -> Stored:
        load = current_load()
        before = UpstreamResponse(*load.stale.value) if load.stale else None
        condition = revalidation(before.headers) if before and before.status == 200 else {}
        response = calls.get(self.route, self.target, {**self.forwarded, **condition})
        answered = headers.to_caller(self.route, response.headers)
        answer = UpstreamResponse(response.status_code, answered, response.content)
        if before and condition and answer.status == 304:
            self.revalidated = True
            # Many servers label even this empty body with their default type.
            updates = {name: value for name, value in answered.items() if not name.startswith("content-")}
            answer = before._replace(headers=before.headers | updates)
        match handling(answer.status, response.headers):
            case Handling.FAILURE:
                self.failure = answer
                raise UpstreamFailed(answer, private=is_private(response.headers))
            case Handling.STORE:
                pass
            case Handling.STORE_BRIEFLY if self.entry.not_found_ttl:
                load.ttl = self.entry.not_found_ttl
                load.skip_stale()
            case chosen:
                (load.keep_private if chosen is Handling.PRIVATE else load.skip_store)()
        load.drop_stale()  # Or the next outage would bring back what the upstream has deleted or locked.
        return answer.status, answer.headers, answer.body
