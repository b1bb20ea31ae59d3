import time

from requests import Response

from outbound import events
from outbound.causes import Phase
from outbound.errors import AttemptTimeout, Overloaded
from outbound.pipeline.call import AsyncSend, Call
from seawall import Cancelled
from seawall.limits.effort import Activity


async def adaptive_limit(call: Call, send: AsyncSend) -> Response:
    """Limits the attempts in flight while the upstream is past its capacity, so that some finish in time."""
    permits = call.client.adaptive_permits
    if permits is None or not call.at_home or not call.options.adapts:
        return await send(call)
    if not (turn := permits.enter_freely()):
        call.progress.phase = Phase.QUEUE
        if not (turn := await permits.enter(call.io)):
            events.shed(upstream=call.client.name, why="overloaded")
            raise Overloaded(f"{call.target} is past its capacity, and the call would have come too late.")
    try:
        response = await send(call)
    except BaseException as error:
        # A hedged attempt that lost is cancelled too, but its caller got an answer.
        gave_up = isinstance(error, Cancelled) and (scope := call.total or call.caller) and scope.gave_up_at
        if gave_up or isinstance(error, AttemptTimeout):
            permits.abandoned(turn, time.monotonic(), Activity.CALL)
        else:
            permits.dropped(turn)
        raise
    if response.status_code < 400:
        permits.finished(turn)
    else:
        permits.dropped(turn)
    return response
