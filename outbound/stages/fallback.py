from requests import Response

from outbound.errors import AttemptTimeout, CircuitOpen, ConnectionFailed, UpstreamError
from outbound.pipeline.call import AsyncSend, Call
from outbound.pipeline.retry_policy import is_failure, rewound


async def fallback(call: Call, send: AsyncSend) -> Response:
    """Tries the upstream's addresses in order, for as long as the request cannot take effect twice."""
    addresses = call.client.addresses
    if addresses is None or not _may_move(call) or addresses.rest_of(str(call.request.url)) is None:
        return await send(call)
    outcome: Response | UpstreamError | None = None
    named = addresses.first_for(call.origin)  # A fallback, if the first address has redirected to one.
    try:
        for call.address in sorted(addresses.all, key=lambda address: address is not named):
            try:
                latest: Response | UpstreamError = await send(call)
            except (ConnectionFailed, AttemptTimeout) as error:
                latest = error
            except CircuitOpen as error:
                # Report a real failure in preference to an open circuit.
                outcome = error if outcome is None else outcome
                continue
            _discard(outcome)
            outcome = latest
            # A 429 is about this caller, and going to another address would evade it.
            failed = not isinstance(latest, Response) or (
                is_failure(latest.status_code) and latest.status_code != 429
            )
            if not (failed and _may_move(call)):
                break
    except BaseException:
        _discard(outcome)
        raise
    assert outcome is not None
    if isinstance(outcome, Response):
        return outcome
    raise outcome


def _may_move(call: Call) -> bool:
    if not (call.at_home and call.options.fall_back):
        return False
    return not call.progress.sent or (call.is_read and rewound(call.request))


def _discard(outcome: Response | UpstreamError | None) -> None:
    if isinstance(outcome, Response):
        outcome.close()
