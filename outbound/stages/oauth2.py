import math

from requests import Response

from outbound.causes import Phase
from outbound.errors import TokenUnavailable
from outbound.oauth2.tokens import Token, token_source
from outbound.pipeline.call import AsyncSend, Call
from outbound.pipeline.retry_policy import can_resend, rewound
from seawall import Cancelled

MAX_RESENDS = 3


async def oauth2(call: Call, send: AsyncSend) -> Response:
    """Sends the upstream's access token, and sends the request again with a newer one after a 401.

    The newer token may be another process's, and be revoked too by now. So a 401 is the answer only if its
    token was issued after the call's first 401.
    """
    if not call.at_home:
        return await send(call)
    was_sent, first_rejected_at, resends = call.progress.sent, math.inf, 0
    while True:
        token = await _attach_token(call)
        response = await send(call)
        if response.status_code != 401 or token.issued_at >= first_rejected_at:
            return response
        first_rejected_at = min(first_rejected_at, token_source(call.client).reject(token))
        if resends == MAX_RESENDS or not rewound(call.request):
            return response
        response.close()
        resends += 1
        if not call.is_read:  # The hedges of a read share `progress`, and a read may be repeated anyway.
            call.progress.sent = was_sent  # The upstream did not act on a request that it did not let in.


async def _attach_token(call: Call) -> Token:
    call.progress.phase = Phase.QUEUE
    try:
        token = await token_source(call.client).get(call.io, patient=not can_resend(call.request))
    except Cancelled:
        if call.total is None or call.total.reason is None or call.caller_stopped:
            raise
        # As a timeout this would be blamed on the upstream, and would use up one of a delivery's attempts.
        raise TokenUnavailable(
            f"No token for {call.client.name} came from {call.client.table}.oauth2.token_url "
            f"within {call.policy.total_timeout:g} s ({call.setting('total_timeout')})."
        ) from None
    call.token = token.value
    return token
