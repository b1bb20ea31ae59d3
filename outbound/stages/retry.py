import random
import time
from concurrent.futures import Future

from requests import HTTPError, Response

from outbound import events
from outbound.causes import Phase
from outbound.config import RetryConfig
from outbound.errors import AttemptTimeout, TokenThrottled, UpstreamError
from outbound.pipeline.call import AsyncSend, Call
from outbound.pipeline.retry_policy import MAX_RETRY_AFTER, is_transient, may_repeat, retry_after, rewound
from seawall import cancellation
from seawall.limits import outer_retries
from seawall.limits.backoff import backoff

MAX_PAUSE_IN_JOB = 1.0


async def retry(call: Call, send: AsyncSend) -> Response:
    """Repeats a failed attempt while that is safe. When it stops, the last outcome is the call's."""
    policy = call.policy.retry
    if policy is None:
        return await send(call)
    call.client.retry_budget.earn(policy.budget or 0)
    while True:
        try:
            response = await send(call)
        except UpstreamError as error:
            if not is_transient(error) or (pause := _pause(call, policy, error)) is None:
                raise
        else:
            if (
                response.status_code not in policy.statuses
                or (pause := _pause(call, policy, response)) is None
            ):
                return response
            response.close()
        call.progress.phase = Phase.QUEUE
        await call.io.wait(Future(), pause)
        call.attempt += 1


def _pause(call: Call, policy: RetryConfig, outcome: Response | UpstreamError) -> float | None:
    """How long to wait before the next attempt, or None if there is to be none."""
    asked, outer = _asked_pause(outcome), outer_retries.current.get()
    if asked and outer:
        outer.postpone(min(asked, MAX_RETRY_AFTER))
    request, sent = call.request, call.progress.sent
    honoured = call.policy.honours_idempotency_key and bool(request.headers.get("Idempotency-Key"))
    method = "GET" if call.options.is_read else str(request.method)
    if call.attempt > policy.retries or not may_repeat(
        policy, method, sent=sent, key_honoured=honoured and call.at_home
    ):
        return None
    pause = backoff(call.attempt, policy.delay, policy.max_delay, random.random())
    if asked is not None:
        if asked > policy.max_delay:
            return None
        pause = asked
    # A caller that chose its own `retry` gets it, since a long job may rather wait than start again.
    is_for_job = pause > MAX_PAUSE_IN_JOB and policy is call.client.policy.retry
    if outer and is_for_job and issubclass(_exception_for(call, outcome), outer.retry_on):
        return None
    remaining = cancellation.remaining()
    if remaining is not None and pause >= remaining:
        if not isinstance(outcome, AttemptTimeout):
            return None
        pause = 0  # A timed-out attempt was pause enough, so use the time left for another.
    if sent and not rewound(request):
        return None
    if policy.budget is not None and not call.client.retry_budget.spend(time.monotonic()):
        events.retry_denied(upstream=call.client.name)
        return None
    return pause


def _exception_for(call: Call, outcome: Response | UpstreamError) -> type[Exception]:
    """What the caller will raise for this outcome. For a response, that is what `raise_for_status` raises."""
    if call.options.exception_for:
        return call.options.exception_for(outcome)
    return HTTPError if isinstance(outcome, Response) else type(outcome)


def _asked_pause(outcome: Response | UpstreamError) -> float | None:
    if isinstance(outcome, Response):
        return retry_after(outcome)
    return outcome.retry_after if isinstance(outcome, TokenThrottled) else None
