"""Makes the HTTP call for one attempt at a delivery. No SQL runs here."""

import asyncio
import math
import time
from dataclasses import dataclass, field
from typing import Any, cast

from requests import RequestException, Response, Timeout

import outbound
from outbound.forwarding import describe, is_decoded, read_whole, secrets_of, status_received
from relay import events
from relay.deliveries import retry_safety, timing
from relay.deliveries.signing import signature_headers
from relay.deliveries.states import Outcome
from relay.models import Delivery
from relay.proxy import calls
from relay.routes import Route
from seawall import Cancelled
from seawall.cancellation.io_modes import SYNC, IOMode
from seawall.cancellation.scopes import Scope
from seawall.errors import SeawallError


@dataclass(frozen=True)
class AttemptResult:
    """The result of sending a delivery once."""

    outcome: Outcome
    duration: float | None = None
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    error: str = ""
    retry_after: float | None = None
    unreachable: bool = False  # No connection could be made, which is never the fault of one write.
    withdrawn: bool = False  # The call was refused inside this process, so it does not count as an attempt.
    is_refused_alone: bool = (
        False  # Only this delivery was refused, so the ones behind it must not wait for it.
    )
    token_refused: bool = False  # The answer is about Seawall's OAuth token, and not about the write.

    def __str__(self) -> str:
        return self.error if self.status is None else f"The upstream answered {self.status}"


@dataclass(eq=False)
class Claim:
    """A delivery that a sender has marked as running, for one call."""

    route: Route
    delivery: Delivery
    counted_at: float  # When it was counted against the upstream's rate.
    # The outage counts of the upstream's `Limiter` at the time of the claim. See `outages`.
    failed_rounds: int = 0
    unknown_rounds: int = 0
    lease_ends: float = math.inf  # On the monotonic clock.

    @property
    def number(self) -> int:
        """The number of this attempt."""
        return self.delivery.attempt_count

    def check_lease(self) -> None:
        if time.monotonic() >= self.lease_ends:
            raise LeaseLost


class LeaseLost(SeawallError):
    """This process was frozen, and another may have sent the delivery and its successors since."""


_REFUSALS = (outbound.CircuitOpen, outbound.Overloaded, outbound.TokenUnavailable)
WITHDRAWN = AttemptResult(Outcome.NOT_PROCESSED, withdrawn=True)
LOST = AttemptResult(Outcome.UNCERTAIN, error="The worker stopped during the call")


async def send(claim: Claim, io: IOMode) -> AttemptResult:
    route, delivery = claim.route, claim.delivery
    policy, key, body = route.relay.delivery, str(delivery.id), cast(bytes, delivery.body)
    signature = signature_headers(policy.signing_secrets, key, time.time(), body)
    sent = delivery.headers | signature | {"Idempotency-Key": key}
    if io is not SYNC and not calls.is_utf8(sent):  # The caller's bytes must arrive unchanged.
        return await asyncio.to_thread(SYNC.run, send(claim, SYNC))
    started = time.monotonic()
    try:
        with Scope() as reading:  # This scope also governs the later read of the response body.
            claim.check_lease()
            response = await calls.deliver(
                route, delivery.method, delivery.target, sent, body, io, delivery.in_doubt, claim.check_lease
            )
    except (Exception, Cancelled) as error:
        if (status := status_received(error)) is not None:  # The headers were broken, or never ended.
            return _answered(claim, status, started, error=summary(error))
        reached = outbound.may_have_reached(error)
        if isinstance(error, LeaseLost):
            return LOST if getattr(error, "may_have_reached", False) else WITHDRAWN
        if isinstance(error, _REFUSALS) and not reached:
            events.postponed(id=key, upstream=route.name, why=error.code)
            # A delivery that may have been processed must not go to a fallback URL. Others still may.
            pinned = delivery.in_doubt and bool(route.upstream.fallback_urls)
            return AttemptResult(
                Outcome.NOT_PROCESSED,
                retry_after=error.retry_after,
                withdrawn=True,
                is_refused_alone=pinned and isinstance(error, outbound.CircuitOpen),
            )
        if not isinstance(error, RequestException):  # For example, a bug in a custom pipeline stage.
            events.sender_failed(error, error=type(error).__name__)
        return AttemptResult(
            retry_safety.outcome_of_error(reached),
            _since(started),
            error=summary(error),
            unreachable=not reached and isinstance(error, outbound.ConnectionFailed | Timeout),
        )
    # Set the deadline only now. During the call, the breaker would take its expiry for a cancellation by the
    # caller, and would not count the failure.
    reading.move_deadline(started + timing.longest_attempt(route.upstream))
    content, body_error = await _body(route, response)
    return _answered(
        claim,
        response.status_code,
        started,
        headers=route.headers.to_caller(response.status_code, response.headers, decoded=is_decoded(response)),
        body=content,
        error=summary(body_error) if body_error else "",
        retry_after=outbound.retry_after(response),
    )


def _answered(claim: Claim, status: int, started: float, **details: Any) -> AttemptResult:
    token_refused = status == 401 and claim.route.upstream.oauth2 is not None
    outcome = Outcome.NOT_PROCESSED if token_refused else _outcome(claim, status)
    return AttemptResult(outcome, _since(started), status, token_refused=token_refused, **details)


def _outcome(claim: Claim, status: int) -> Outcome:
    route, delivery = claim.route, claim.delivery
    return retry_safety.outcome_of_status(
        status,
        route.relay.delivery.retry_statuses,
        key_may_be_held=delivery.in_doubt and route.upstream.honours_idempotency_key,
        may_be_deleted=delivery.in_doubt and delivery.method == "DELETE",
    )


async def _body(route: Route, response: Response) -> tuple[bytes | None, RequestException | None]:
    with response:
        try:
            body = await read_whole(response)
            return secrets_of(route.name).redact_body(body, response.status_code), None
        except RequestException as error:
            return None, error
        except Cancelled:
            return None, outbound.AttemptTimeout("The body did not arrive in time.", cause="timeout_body")


def summary(error: BaseException) -> str:
    """The class and the cause, but not the message, which a custom stage may have put a URL in."""
    cause = f": {describe(error.cause)}" if isinstance(error, outbound.UpstreamError) else ""
    return f"{type(error).__name__}{cause}"[:100]


def _since(started: float) -> float:
    return round(time.monotonic() - started, 4)
