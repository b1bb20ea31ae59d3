"""Makes the HTTP call for one attempt at a message. No SQL runs here."""

import time
from dataclasses import dataclass

from pydantic import SecretStr
from requests import RequestException

import outbound
from outbound.forwarding import call_stranger, read_start, status_received
from relay import events
from relay.config import config
from relay.deliveries.http_attempt import AttemptResult, summary
from relay.deliveries.signing import signature_headers
from relay.deliveries.states import Outcome
from relay.models import TO_ENDPOINTS, Attempt, Delivery
from relay.webhooks import sealing
from seawall import Cancelled
from seawall.cancellation.io_modes import IOMode

# The site's own fault, which must not count against its customer's endpoint.
UNREADABLE = AttemptResult(Outcome.NOT_PROCESSED, error="Its secret was encrypted with a former SECRET_KEY")


@dataclass(eq=False)
class Claim:
    """A message that a sender has marked as running, for one call."""

    delivery: Delivery
    sealed: str  # Its endpoint's.
    body: bytes
    started: float  # On the monotonic clock.


async def send(claim: Claim, io: IOMode) -> AttemptResult:
    settings, now, started = config().webhooks.endpoints, time.time(), time.monotonic()
    try:
        contents = sealing.unseal(claim.sealed)
    except sealing.Unreadable:
        events.endpoint_unreadable(id=str(claim.delivery.endpoint_id))
        return UNREADABLE
    secrets = [SecretStr(secret) for secret in contents.signing_secrets(now)]
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "Seawall-Webhooks",
        "Accept-Encoding": "identity",
    }
    headers |= signature_headers(secrets, str(claim.delivery.message_id), now, claim.body)
    status, answer, error, retry_after = None, None, "", None
    try:
        with await call_stranger(
            TO_ENDPOINTS, contents.url, headers, claim.body, settings.timeout, settings.allow_networks, io
        ) as response:
            status, retry_after = response.status_code, outbound.retry_after(response)
            answer = await read_start(response, Attempt.ANSWER_KEPT)
    except (Exception, Cancelled) as raised:
        if not isinstance(raised, RequestException | Cancelled):
            events.sender_failed(raised, error=type(raised).__name__)
        status, error = (
            status or status_received(raised),
            summary(raised),
        )  # A status decides, whatever follows it.
        outcome = Outcome.UNCERTAIN if outbound.may_have_reached(raised) else Outcome.NOT_PROCESSED
    if status is not None:
        outcome = Outcome.ACCEPTED if 200 <= status < 300 else Outcome.REJECTED
    return AttemptResult(
        outcome, round(time.monotonic() - started, 4), status, {}, answer, error, retry_after
    )
