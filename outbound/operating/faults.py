"""Rehearsal: makes an upstream seem slow or broken, beneath the real pipeline."""

import io
import random
import time
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator
from requests import Response
from urllib3 import HTTPResponse

from outbound import events
from outbound.causes import Phase
from outbound.errors import ConnectionFailed
from outbound.operating.operator_overrides import overrides_of
from outbound.pipeline.call import AsyncSend, Call
from outbound.wire.response import BoundedResponse
from seawall.config.values import Duration, Ratio, Section, Status, seconds
from seawall.sql import commits


def _range(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    ends = value.split("..") if isinstance(value, str) else [value]
    if len(ends) == 2 and ends[0].strip().replace(".", "").isdigit() and not ends[1].strip()[-1:].isdigit():
        raise ValueError("give both ends their unit, as in 11s..15s")
    if len(ends) > 2:
        raise ValueError("write one duration, or a range such as 11s..15s")
    return [seconds(ends[0]), seconds(ends[-1])]


def _share(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        share = float(value.strip().removesuffix("%")) / (100 if value.strip().endswith("%") else 1)
    except ValueError:
        share = 0
    if 1 < share <= 100 and "%" not in value:
        raise ValueError(f"write {share:g}%, or {share / 100:g}")
    if not 0 < share <= 1:
        raise ValueError("write a share above 0 and up to 100%, such as 0.3 or 30%")
    return share


class Fault(Section):
    version: Literal[1] = 1
    rate: Annotated[Ratio, Field(gt=0), BeforeValidator(_share)] = 1
    latency: Annotated[tuple[Duration, Duration], BeforeValidator(_range)] | None = None
    status: Annotated[Status, Field(ge=200)] | None = None
    reset: bool = False
    slow_body: Duration | None = None

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if not (self.latency or self.status or self.reset or self.slow_body):
            raise ValueError("choose at least one of latency, status, reset and slow body")
        if self.reset and (self.status or self.slow_body):
            raise ValueError("a reset connection has no status and no body")
        if self.latency and self.latency[0] > self.latency[1]:
            raise ValueError("the latency's range runs backwards")
        return self

    def __str__(self) -> str:
        parts = [
            self.latency and "latency " + "..".join(dict.fromkeys(f"{end:g}s" for end in self.latency)),
            self.status and f"status {self.status}",
            self.reset and "reset",
            self.slow_body and f"slow body {self.slow_body:g}s",
        ]
        return f"{', '.join(str(part) for part in parts if part)} on {100 * self.rate:g}% of attempts"


def active(stored: dict[str, Any] | None, until: float) -> Fault | None:
    if stored is None or time.time() >= until:
        return None
    try:
        return Fault.model_validate(stored)
    except ValidationError:  # A newer release wrote it.
        return None


def inject(call: Call, exchange: AsyncSend) -> Awaitable[Response]:
    """Make the attempt, or as much of it as the upstream's fault leaves."""
    allowed = call.at_home and call.client.upstream and call.client.upstream.allow_faults
    return _with_fault(call, exchange) if allowed else exchange(call)


async def _with_fault(call: Call, exchange: AsyncSend) -> Response:
    decided = await overrides_of(call.client.name, call.io)
    fault = active(decided.fault, decided.fault_until)
    if fault is None or random.random() >= fault.rate:
        return await exchange(call)
    if not call.is_read:
        commits.begin_sending()
    events.fault_injected(upstream=call.client.name)
    call.progress.sent = True  # As after a real timeout, nobody can tell whether the upstream acted.
    call.progress.phase = Phase.RESPONSE
    if fault.latency:
        await call.io.wait(Future(), random.uniform(*fault.latency))
    if fault.reset:
        raise ConnectionFailed(
            f"The call to {call.target} failed: an injected fault reset the connection.", cause="reset"
        )
    response = await exchange(call) if fault.status is None else _made_up(call, fault.status)
    try:
        call.progress.phase = Phase.BODY
        await call.io.wait(Future(), fault.slow_body or 0)
    except BaseException:
        response.close()
        raise
    return response


def _made_up(call: Call, status: int) -> Response:
    headers = {"Content-Type": "text/plain", "Cache-Control": "no-store", "Seawall-Fault": "injected"}
    body = io.BytesIO(b"Seawall injected this fault.\n")
    raw = HTTPResponse(body, headers, status, reason="Injected Fault", preload_content=False)
    response = BoundedResponse.of(call.request, raw)
    response.request = call.request
    return response
