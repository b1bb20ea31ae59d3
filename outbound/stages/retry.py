import random
import time

from requests import PreparedRequest, Response
from requests.exceptions import UnrewindableBodyError
from requests.utils import rewind_body

from outbound import events
from outbound.call import Call, Send
from outbound.errors import AttemptTimeout, UpstreamError
from outbound.retry_policy import is_in_memory, is_transient, may_repeat, retry_after
from seawall import cancellation
from seawall.config.upstreams import RetryConfig
from seawall.limits.backoff import backoff


def retry(call: Call, send: Send) -> Response:
    """Repeats a failed attempt while that is safe. When it stops, the last outcome is the call's."""
    policy = call.policy.retry
    if policy is None:
        return send(call)
    call.client.retry_budget.earn(policy.budget or 0)
    while True:
        try:
            response = send(call)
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
        cancellation.sleep(pause)
        call.attempt += 1


def _pause(call: Call, policy: RetryConfig, outcome: Response | UpstreamError) -> float | None:
    """How long to wait before the next attempt, or None if there is to be none."""
    request, sent = call.request, call.progress.sent
    honoured = call.policy.honours_idempotency_key and bool(request.headers.get("Idempotency-Key"))
    if call.attempt > policy.retries or not may_repeat(
        policy, str(request.method), sent=sent, key_honoured=honoured and call.at_home
    ):
        return None
    pause = backoff(call.attempt, policy.delay, policy.max_delay, random.random())
    if isinstance(outcome, Response) and (asked := retry_after(outcome)) is not None:
        if asked > policy.max_delay:
            return None
        pause = asked
    remaining = cancellation.remaining()
    if remaining is not None and pause >= remaining:
        if not isinstance(outcome, AttemptTimeout):
            return None
        pause = 0  # The upstream has just had a whole attempt's rest; the time left is for trying.
    if sent and not _rewound(request):
        return None
    if policy.budget is not None and not call.client.retry_budget.spend(time.monotonic()):
        events.retry_denied(upstream=call.client.name)
        return None
    return pause


def _rewound(request: PreparedRequest) -> bool:
    if is_in_memory(request.body):
        return True
    try:
        rewind_body(request)
    except UnrewindableBodyError:
        return False
    return True
