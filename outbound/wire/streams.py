"""Keeps a streamed body under its timeout and the cancellation, after the pipeline has returned."""

import math
import re
import time
import weakref
from collections.abc import Callable

from outbound import causes, errors, events
from outbound.causes import Phase
from outbound.operating import outcomes
from outbound.pipeline.call import Call
from outbound.wire.response import BoundedResponse
from seawall import Cancelled
from seawall.cancellation.scopes import Scope, Watch, current

Translate = Callable[[Call, Exception], BaseException]

SMALL_BODY_SIZE = 64 * 1024
_COMPRESSED = re.compile(r"\b(gzip|deflate|br|zstd)\b", re.IGNORECASE)


def bound(call: Call, response: BoundedResponse, translate: Translate) -> bool:
    """Apply the call's limits to a response whose headers have arrived. Return whether to stream its body."""
    scope = current.get()
    call.progress.phase = Phase.BODY
    response.limit, response.source = call.policy.max_response_size, call.target
    response.decode = call.options.decode
    response.explain = lambda error: explain(call, scope, error, translate)
    coding = call.options.must_decode and response.headers.get("Content-Encoding")
    if coding and _COMPRESSED.search(coding) and not (response.is_decoded or _is_empty(call, response)):
        response.close()
        message = f"The call to {call.target} failed: its Content-Encoding cannot be decoded."
        raise errors.BrokenBody(message, cause="malformed")
    return call.options.stream and not (call.options.load_small and _is_small(call, response))


def explain(call: Call, scope: Scope | None, error: Exception, translate: Translate) -> BaseException:
    if scope is not None and scope.reason:
        return Cancelled(scope.reason)
    if isinstance(error, errors.UpstreamError):
        return error
    failure = translate(call, error)
    if call.client.secrets and isinstance(failure, errors.UpstreamError):
        failure.args = (call.client.secrets.redact(str(failure)),)
    return failure


def guard(call: Call, response: BoundedResponse, translate: Translate, cut: Callable[[], object]) -> Watch:
    """Have the method `cut` called when the body must stop. Leave the returned watch when it has ended."""
    # Weakly, or the scopes would keep the socket of a response that was dropped unclosed.
    weak = weakref.WeakMethod(cut)
    idle = call.options.idle_timeout
    deadline = call.total.deadline if call.total and not idle else math.inf
    with Scope(deadline - time.monotonic(), parent=call.caller) as scope:
        watch = Watch(lambda: (alive := weak()) and alive()).__enter__()

    def explain_late(error: Exception) -> BaseException:
        failure: BaseException
        if not scope.reason or call.caller_stopped:
            failure = explain(call, scope, error, translate)
        elif idle:
            failure = errors.timeout(call.target, Phase.BODY, f"{idle:g} s of its last part (idle_timeout)")
        else:
            limit = f"{call.policy.total_timeout:g} s in all ({call.setting('total_timeout')})"
            failure = errors.timeout(call.target, Phase.BODY, limit, total=True)
        if isinstance(failure, errors.UpstreamError):
            outcomes.report(call, failure.cause, str(failure))
            result = causes.describe(failure.cause)
            events.stream_failed(upstream=call.client.name, cause=failure.cause, result=result)
        return failure

    response.explain = explain_late
    if idle:
        response.on_wait = lambda waiting: scope.move_deadline(
            time.monotonic() + idle if waiting else math.inf
        )
    return watch


def _is_empty(call: Call, response: BoundedResponse) -> bool:
    return call.request.method == "HEAD" or response.status_code in (204, 304)


def _is_small(call: Call, response: BoundedResponse) -> bool:
    """Such a body is read within the attempt, so that it is retried if it breaks."""
    if _is_empty(call, response):
        return True
    headers = response.headers
    length = headers.get("Content-Length", "")
    if not (length.isdecimal() and len(length) < 10 and int(length) <= SMALL_BODY_SIZE):
        return False
    return not headers.get("Content-Type", "").startswith("text/event-stream")
