"""Sends one attempt, and reports how it went."""

import time
from collections.abc import Awaitable, Callable
from importlib import import_module

from requests import Response

from outbound import causes, events
from outbound.errors import UpstreamError
from outbound.operating import faults, outcomes
from outbound.pipeline.call import Call
from outbound.pipeline.retry_policy import is_error
from outbound.wire import sync_exchange
from seawall import Cancelled, cancellation
from seawall.cancellation.io_modes import SYNC
from seawall.errors import Reason
from seawall.telemetry import traces

_async_exchange: Callable[[Call], Awaitable[Response]] | None = None


async def attempt(call: Call) -> Response:
    cancellation.check()
    started = time.monotonic()
    outcome, cause, detail = "error", "", ""
    call.veto = call.progress.status = None
    try:
        response = await (_in_span(call) if traces.enabled() else faults.inject(call, _exchange))
        status, call.progress.status = response.status_code, None
        outcome = str(status)
        if is_error(status):
            cause = causes.of_status(status)
        elif call.at_home:
            outcomes.succeeded(call.client.name)
        return response
    except Cancelled as error:
        if error.reason is Reason.DEADLINE and not call.caller_stopped:
            outcome, cause = "timeout", call.progress.phase.timeout
        else:
            outcome = "cancelled"
        raise
    except Exception as error:
        if error is call.veto:  # It says nothing about the upstream.
            outcome = "cancelled"
        else:
            cause, detail = (error.cause, str(error)) if isinstance(error, UpstreamError) else ("other", "")
        raise
    except BaseException:
        outcome = "cancelled"
        raise
    finally:
        if cause:
            call.progress.causes.append(cause)
            outcomes.report(call, cause, detail)
        events.attempted(
            upstream=call.client.name,
            host=call.address.shown if call.address else call.origin,
            method=call.request.method,
            attempt=call.attempt,
            outcome=outcome,
            cause=cause,
            result=f"{outcome} ({causes.describe(cause)})" if cause and not outcome.isdigit() else outcome,
            seconds=time.monotonic() - started,
        )


async def _in_span(call: Call) -> Response:
    method = str(call.request.method)
    attributes = {"http.request.method": method, "seawall.upstream": call.client.name}
    with traces.span(f"{method} {call.client.name}", "CLIENT", attributes) as span:
        span.set_attribute("seawall.attempt", call.attempt)
        response = await faults.inject(call, _exchange)
        span.set_attribute("http.response.status_code", response.status_code)
        if response.status_code >= 400:
            traces.fail(str(response.status_code))
        return response


async def _exchange(call: Call) -> Response:
    global _async_exchange
    if call.io is SYNC:
        return sync_exchange.exchange(call)
    if _async_exchange is None:  # Importing aiohttp takes a fifth of a second, which most commands can save.
        _async_exchange = (await call.io.shared_io(import_module, "outbound.wire.async_exchange")).exchange
    return await _async_exchange(call)
