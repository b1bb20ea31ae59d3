"""Makes the HTTP call for one attempt at a delivery. No SQL runs here."""

import time
from dataclasses import dataclass, field

from requests import RequestException, Response, Timeout

import outbound
from relay import calls, events, headers
from relay.access import Route
from relay.deliveries import retry_safety, timing
from relay.deliveries.signing import signature_headers
from relay.models import Attempt, Delivery
from relay.states import Outcome
from seawall import Cancelled
from seawall.cancellation.scopes import Scope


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
    timed_out: bool = False
    withdrawn: bool = False  # The call was refused inside this process, so it does not count as an attempt.

    def __str__(self) -> str:
        return self.error if self.status is None else f"The upstream answered {self.status}"


@dataclass(eq=False)
class Claim:
    """A delivery that a sender has marked as running, with the `Attempt` row stored for this call."""

    route: Route
    delivery: Delivery
    attempt: Attempt
    counted_at: float  # When it was counted against the upstream's rate.


WITHDRAWN = AttemptResult(Outcome.NOT_PROCESSED, withdrawn=True)
LOST = AttemptResult(Outcome.UNCERTAIN, error="The worker stopped during the call")


def send(route: Route, delivery: Delivery) -> AttemptResult:
    policy, key, body = route.relay.delivery, str(delivery.id), bytes(delivery.body)
    signature = signature_headers(policy.signing_secrets, key, time.time(), body)
    sent = delivery.headers | signature | {"Idempotency-Key": key}
    started = time.monotonic()
    try:
        with Scope() as reading:  # This scope also governs the later read of the response body.
            response = calls.write(route, delivery.method, delivery.target, sent, body)
    except (Exception, Cancelled) as error:
        reached = outbound.may_have_reached(error)
        if isinstance(error, outbound.CircuitOpen | outbound.Overloaded) and not reached:
            events.postponed(id=key, upstream=route.name, why=error.code)
            return AttemptResult(Outcome.NOT_PROCESSED, retry_after=error.retry_after, withdrawn=True)
        if not isinstance(error, RequestException):  # For example, a bug in a custom pipeline stage.
            events.sender_failed(error, error=type(error).__name__)
        return AttemptResult(
            retry_safety.outcome_of_error(reached),
            _since(started),
            error=type(error).__name__[:100],  # The class alone: a message may quote the URL.
            timed_out=isinstance(error, Timeout),
        )
    # Set the deadline only now. During the call, the breaker would take its expiry for a cancellation by the
    # caller, and would not count the failure.
    reading.move_deadline(started + timing.longest_attempt(route.upstream))
    content, body_error = _body(response)
    outcome = retry_safety.outcome_of_status(
        response.status_code,
        policy.retry_statuses,
        key_may_be_held=delivery.in_doubt and route.upstream.honours_idempotency_key,
        may_be_deleted=delivery.in_doubt and delivery.method == "DELETE",
    )
    return AttemptResult(
        outcome,
        _since(started),
        status=response.status_code,
        headers=headers.to_caller(route, response.headers),
        body=content,
        error=type(body_error).__name__ if body_error else "",
        retry_after=outbound.retry_after(response),
        timed_out=isinstance(body_error, Timeout),
    )


def _body(response: Response) -> tuple[bytes | None, RequestException | None]:
    with response:
        try:
            return response.content, None
        except RequestException as error:
            return None, error
        except Cancelled:
            return None, outbound.AttemptTimeout("The body did not arrive in time.")


def _since(started: float) -> float:
    return round(time.monotonic() - started, 4)
