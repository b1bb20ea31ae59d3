from requests import Response

from outbound.call import AsyncSend, Call
from outbound.causes import Phase
from outbound.retry_policy import rewound
from outbound.tokens import token_source


async def oauth2(call: Call, send: AsyncSend) -> Response:
    """Sends the upstream's access token, and sends the request once more with a new one after a 401."""
    if not call.at_home:
        return await send(call)
    source, progress = token_source(call.client), call.progress
    progress.phase = Phase.QUEUE
    token = await source.get(call.io)
    call.token, was_sent = token.value, progress.sent
    response = await send(call)
    if response.status_code != 401:
        return response
    source.reject(token)
    if not rewound(call.request):
        return response
    response.close()
    if not call.is_read:  # The hedges of a read share `progress`, and a read may be repeated anyway.
        progress.sent = was_sent  # The upstream did not act on a request that it could not authenticate.
    progress.phase = Phase.QUEUE
    call.token = (await source.get(call.io)).value
    return await send(call)
