"""Sends one attempt and reads its answer."""

import math
import time
import weakref
from functools import partial
from typing import Any

from requests import PreparedRequest, RequestException, Response
from requests.structures import CaseInsensitiveDict
from requests.utils import default_headers

from outbound import events, faults
from outbound.call import Call
from outbound.errors import TotalTimeout
from outbound.retry_policy import SAFE_METHODS
from outbound.wire import socket_handle
from outbound.wire.failures import translate
from outbound.wire.response import BoundedResponse
from seawall import Cancelled, cancellation
from seawall.cancellation.scopes import Scope, Watch, current
from seawall.errors import Reason
from seawall.telemetry import traces

_DEFAULT_HEADERS = default_headers()


def attempt(call: Call) -> Response:
    cancellation.check()
    started = time.monotonic()
    outcome = "error"
    try:
        response = _in_span(call) if traces.enabled() else faults.inject(call, _exchange)
        outcome = str(response.status_code)
        return response
    except BaseException as error:
        stopped = isinstance(error, Cancelled)
        timed_out = (
            isinstance(error, Cancelled) and error.reason is Reason.DEADLINE and not call.caller_stopped
        )
        outcome = "timeout" if timed_out else "cancelled" if stopped else "error"
        raise
    finally:
        events.attempted(
            upstream=call.client.name,
            host=call.origin,
            method=call.request.method,
            attempt=call.attempt,
            outcome=outcome,
            seconds=time.monotonic() - started,
        )


def _in_span(call: Call) -> Response:
    method = str(call.request.method)
    attributes = {"http.request.method": method, "seawall.upstream": call.client.name}
    with traces.span(f"{method} {call.client.name}", "CLIENT", attributes) as span:
        span.set_attribute("seawall.attempt", call.attempt)
        response = faults.inject(call, _exchange)
        span.set_attribute("http.response.status_code", response.status_code)
        if response.status_code >= 400:
            traces.fail(str(response.status_code))
        return response


def _exchange(call: Call) -> Response:
    handle = socket_handle.SocketHandle(call.progress, repeatable=call.request.method in SAFE_METHODS)
    token = socket_handle.current.set(handle)
    try:
        with Watch(handle.cut):
            response = _send(call)
            if not call.stream:
                response.load()
    except BaseException:
        handle.release()
        raise
    finally:
        socket_handle.current.reset(token)
    if call.stream:
        _guard_stream(call, handle, response)
    return response


def _send(call: Call) -> BoundedResponse:
    explain = partial(_explain, call, current.get())
    proxies = {**call.client.proxies_for(call.origin), **(call.proxies or {})}
    try:
        response = call.client.pools.send(
            _with_own_headers(call), True, call.timeout, call.verify, _certificate(call), proxies
        )
    except RequestException as error:
        failure = explain(error)
    else:
        assert isinstance(response, BoundedResponse)
        response.request, response.explain = call.request, explain
        response.limit, response.source = call.policy.max_response_size, call.target
        return response
    raise failure  # Out here it has no link to requests' error, which holds the URL and the secret headers.


def _with_own_headers(call: Call) -> PreparedRequest:
    """The request id and the configured headers go on a copy, so no redirect, error or pickle has them."""
    if not call.at_home:
        return call.request
    tracing = traces.headers() if getattr(call.client.policy, "send_request_id", False) else {}
    if not (tracing or call.client.headers):
        return call.request
    own = {name.lower(): (name, value) for name, value in call.request.headers.items()}
    for name, value in (*call.client.headers.items(), *tracing.items()):
        if (lower := name.lower()) not in own or own[lower][1] == _DEFAULT_HEADERS.get(lower):
            own[lower] = name, value
    request = PreparedRequest()
    headers = dict(own.values())  # requests looks a header up only when there is a body.
    vars(request).update(
        vars(call.request), headers=headers if call.request.body is None else CaseInsensitiveDict(headers)
    )
    return request


def _certificate(call: Call) -> Any:
    """The upstream's client certificate is shown to the upstream alone."""
    return call.cert or (None if call.at_home or call.client.origin is None else False)


def _explain(call: Call, scope: Scope | None, error: RequestException) -> BaseException:
    if scope is not None and scope.reason:
        return Cancelled(scope.reason)
    return translate(error, call.target)


def _guard_stream(call: Call, handle: socket_handle.SocketHandle, response: BoundedResponse) -> None:
    """A streamed body is read after the pipeline has returned, still under the total timeout."""
    # Weakly, or the scopes would keep the socket of a response that was dropped unclosed.
    weak = weakref.ref(handle)

    def cut() -> None:
        if alive := weak():
            alive.cut()

    deadline = call.total.deadline if call.total else math.inf
    with Scope(deadline - time.monotonic(), parent=call.caller) as scope:
        watch = Watch(cut)
        handle.on_release = watch.__exit__
        watch.__enter__()

    def explain(error: RequestException) -> BaseException:
        if scope.reason and not call.caller_stopped:
            return TotalTimeout(f"{call.target} did not finish its answer within the total timeout.")
        return _explain(call, scope, error)

    response.explain = explain
