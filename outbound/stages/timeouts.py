"""Wall-clock limits. Each is a cancellation of its own, so every wait beneath it obeys it."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from requests import Response

from outbound import errors, events
from outbound.causes import Phase
from outbound.pipeline.call import AsyncSend, Call
from seawall import Cancelled
from seawall.cancellation.scopes import Scope, current

T = TypeVar("T")


async def total_timeout(call: Call, send: Callable[[Call], Awaitable[T]]) -> T:
    limit = call.policy.total_timeout
    if limit is None:
        return await send(call)
    spent = time.monotonic() - call.progress.started  # On earlier hops of a redirect, or in the queue.
    with Scope(limit - spent, parent=current.get()) as call.total:
        try:
            return await send(call)
        except Cancelled:
            if not _ran_out(call.total):
                raise
    if call.progress.phase is Phase.QUEUE:  # No attempt was under way, so none has reported it.
        events.refused(upstream=call.client.name, why=Phase.QUEUE.timeout)
    setting = f"{limit:g} s in all ({call.setting('total_timeout')})"
    raise errors.timeout(call.target, call.progress.phase, setting, total=True)


async def attempt_timeout(call: Call, send: AsyncSend) -> Response:
    configured, own = call.policy.attempt_timeout, call.options.attempt_limit
    limit = min(configured, own) if configured and own else configured or own
    if not limit:
        return await send(call)
    with Scope(limit, parent=current.get()) as call.attempt_scope:
        try:
            return await send(call)
        except Cancelled:
            if not _ran_out(call.attempt_scope):
                raise
    setting = call.setting("attempt_timeout") if limit == configured else "the call's timeout="
    raise errors.timeout(call.target, call.progress.phase, f"{limit:g} s ({setting})")


def _ran_out(scope: Scope) -> bool:
    return scope.reason is not None and (scope.parent is None or scope.parent.reason is None)
