"""The drills' clients. Each request has a connection of its own, to a loopback port."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import Any, TypeVar

from project.ports import LOOPBACK
from seawall.processes.state import start_thread

T = TypeVar("T")
Item = TypeVar("Item")


@dataclass(frozen=True)
class DrillResponse:
    status: int | None  # None if the connection was refused or cut, or the client gave up.
    body: bytes
    seconds: float

    @property
    def ok(self) -> bool:
        return self.status == 200

    def json(self) -> Any:
        return json.loads(self.body)


def request(
    port: int, path: str, *, body: str | None = None, headers: Mapping[str, str] = {}, timeout: float = 30
) -> DrillResponse:
    """Send a GET, or a POST if there is a body."""
    started = time.monotonic()
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=timeout)) as connection:
            method = "GET" if body is None else "POST"
            connection.request(method, path, body, {"Accept": "application/json", **headers})
            response = connection.getresponse()
            return DrillResponse(response.status, response.read(), time.monotonic() - started)
    except (OSError, HTTPException):
        return DrillResponse(None, b"", time.monotonic() - started)


def in_background(work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Run `work` on a daemon thread. An executor's thread would delay the exit after Ctrl+C."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    start_thread("drill", run)
    return future


def in_parallel(work: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    return [future.result() for future in [in_background(work, item) for item in items]]


def at_fixed_rate(work: Callable[[], T], *, times: int, over: float) -> list[T]:
    """Call `work` at a fixed rate however slow the responses are, as independent clients do."""
    started, futures = time.monotonic(), []
    for number in range(times):
        time.sleep(max(0, started + number * over / times - time.monotonic()))
        futures.append(in_background(work))
    return [future.result() for future in futures]


def failed(responses: Iterable[DrillResponse]) -> int:
    return sum(not response.ok for response in responses)


def wait_until(seconds: float, condition: Callable[[], object]) -> bool:
    """Wait up to `seconds` for the condition, and return whether it became true."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
