from requests import Response

from outbound.call import AsyncSend, Call
from outbound.causes import Phase
from outbound.errors import TokenUnavailable
from outbound.retry_policy import rewound
from outbound.tokens import Token, token_source
from seawall import Cancelled


async def oauth2(call: Call, send: AsyncSend) -> Response:
    """Sends the upstream's access token, and sends the request once more with a new one after a 401."""
    if not call.at_home:
        return await send(call)
    token, was_sent = await _attach_token(call), call.progress.sent
    response = await send(call)
    if response.status_code != 401:
        return response
    token_source(call.client).reject(token)
    if not rewound(call.request):
        return response
    response.close()
    if not call.is_read:  # The hedges of a read share `progress`, and a read may be repeated anyway.
        call.progress.sent = was_sent  # The upstream did not act on a request that it could not authenticate.
    await _attach_token(call)
    return await send(call)


async def _attach_token(call: Call) -> Token:
    call.progress.phase = Phase.QUEUE
    try:
        token = await token_source(call.client).get(call.io)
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
