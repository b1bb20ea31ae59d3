"""Wall-clock limits. Each is a cancellation of its own, so every wait beneath it obeys it."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from requests import Response
from urllib3 import Timeout

from outbound.call import Call, Send
from outbound.errors import AttemptTimeout, TotalTimeout
from seawall import Cancelled
from seawall.cancellation.scopes import Scope, current

T = TypeVar("T")


def total_timeout(call: Call, send: Callable[[Call], T]) -> T:
    limit = call.policy.total_timeout
    if limit is None:
        return send(call)
    spent = time.monotonic() - call.progress.started  # On earlier hops of a redirect, or in the queue.
    with Scope(limit - spent, parent=current.get()) as call.total:
        try:
            return send(call)
        except Cancelled:
            if not _ran_out(call.total):
                raise
    raise TotalTimeout(f"{call.target} gave no answer within {limit:g} s in all.")


def attempt_timeout(call: Call, send: Send) -> Response:
    limits = [limit for limit in (call.policy.attempt_timeout, callers_limit(call.timeout)) if limit]
    if not limits:
        return send(call)
    with Scope(min(limits), parent=current.get()) as scope:
        try:
            return send(call)
        except Cancelled:
            if not _ran_out(scope):
                raise
    raise AttemptTimeout(f"{call.target} gave no answer within {min(limits):g} s.")


def callers_limit(timeout: Any) -> float | None:
    """What a call's own `timeout=` allows one attempt. A (connect, read) pair allows their sum."""
    if isinstance(timeout, Timeout):
        timeout = timeout.total or (timeout.connect_timeout, timeout.read_timeout)
    parts = timeout if isinstance(timeout, tuple) else (timeout,)
    # What is no positive number is left for requests to refuse.
    return sum(parts) if all(isinstance(part, int | float) and part > 0 for part in parts) else None


def _ran_out(scope: Scope) -> bool:
    return scope.reason is not None and (scope.parent is None or scope.parent.reason is None)
