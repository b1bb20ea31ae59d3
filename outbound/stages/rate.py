import time
from concurrent.futures import Future

from requests import Response

from outbound import events
from outbound.causes import Phase
from outbound.errors import RateLimited
from outbound.pipeline.call import AsyncSend, Call
from outbound.pipeline.retry_policy import MAX_RETRY_AFTER, retry_after
from seawall import cancellation
from seawall.limits.shared_rates import Grant, SharedRate

MAX_WAIT = 60.0  # For a call that has no deadline.
TIME_FOR_ATTEMPT = 1.0  # A turn that leaves less than this, or than a quarter of the time left, is no use.


async def rate(call: Call, send: AsyncSend) -> Response:
    """Makes each attempt wait its turn under the upstream's rate, which all processes share."""
    shared, upstream = call.client.rate, call.client.upstream
    if shared is None or upstream is None or not call.at_home:
        return await send(call)
    call.progress.phase = Phase.QUEUE
    latest_start = time.monotonic() + _max_wait(call)
    while True:
        grant = await _wait_for_turn(call, shared, latest_start)
        # A 429 may have held everybody back while this call waited.
        if not (grant.wait and upstream.share_retry_after and await call.io.io(shared.is_held)):
            break
        await call.io.io(shared.refund, grant)
    response = await send(call)
    if response.status_code == 429 and upstream.share_retry_after and (asked := retry_after(response)):
        await call.io.io(shared.hold, min(asked, MAX_RETRY_AFTER))
    return response


def _max_wait(call: Call) -> float:
    remaining = cancellation.remaining()
    wait = MAX_WAIT if remaining is None else remaining - min(TIME_FOR_ATTEMPT, remaining / 4)
    return wait if call.options.max_rate_wait is None else min(wait, call.options.max_rate_wait)


async def _wait_for_turn(call: Call, shared: SharedRate, latest_start: float) -> Grant:
    grant = await call.io.io(shared.reserve, 1, max(0, latest_start - time.monotonic()))
    if not grant.permits:
        events.refused(upstream=call.client.name, why="rate_limited")
        raise RateLimited(
            f"The next turn to call {call.client.name} is in {grant.wait:.1f} s, which is too late for this "
            f"call ({call.client.table}.rate or share_retry_after).",
            retry_after=grant.wait,
        )
    if grant.wait:
        try:
            await call.io.wait(Future(), grant.wait)
        except BaseException:
            await call.io.io(shared.refund, grant)
            raise
    return grant
