import copy

from requests import Response

from outbound import events
from outbound.errors import Overloaded
from outbound.pipeline.call import AsyncSend, Call
from outbound.stages.timeouts import total_timeout
from seawall.limits import thread_budget
from seawall.limits.semaphore import Semaphore


async def limit(call: Call, send: AsyncSend) -> Response:
    """Refuses a call when the upstream already has its share of this process."""
    permits = call.client.permits
    if permits is None:
        return await send(call)
    within_budget = False
    try:
        with thread_budget.hold("upstream", call.target):
            within_budget = True
            if not (permits.try_acquire() or await _queue(call, permits)):
                raise _refusal(call, f"{permits.permits} calls to {call.target} are already in flight.")
            try:
                return await send(call)
            finally:
                permits.release()
    except thread_budget.OverBudget as error:
        if within_budget:  # This error comes from an inner stage, and not from this limit.
            raise
        raise _refusal(call, f"Calls to {call.target} already hold their share of threads.") from error


async def _queue(call: Call, permits: Semaphore) -> bool:
    """The total timeout's stage is further in, but the wait counts towards it."""
    return await total_timeout(copy.copy(call), lambda _: permits.acquire_in(call.io))


def _refusal(call: Call, message: str) -> Overloaded:
    events.refused(upstream=call.client.name, why="overloaded")
    return Overloaded(message)
