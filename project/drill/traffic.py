"""The drills' clients. Each request has a connection of its own, to a loopback port."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import Any, TypeVar

from project.launcher.claims import LOOPBACK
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


def ask(
    port: int, path: str, *, body: str | None = None, headers: Mapping[str, str] = {}, patience: float = 30
) -> DrillResponse:
    """A GET, or with a body a POST."""
    started = time.monotonic()
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=patience)) as connection:
            method = "GET" if body is None else "POST"
            connection.request(method, path, body, {"Accept": "application/json", **headers})
            response = connection.getresponse()
            return DrillResponse(response.status, response.read(), time.monotonic() - started)
    except (OSError, HTTPException):
        return DrillResponse(None, b"", time.monotonic() - started)


def meanwhile(work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Unlike an executor's, its thread does not hold up the exit after Ctrl+C."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    start_thread("drill", run)
    return future


def at_once(work: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    return [future.result() for future in [meanwhile(work, item) for item in items]]


def steadily(work: Callable[[], T], *, times: int, over: float) -> list[T]:
    """Keeps its pace however slow the answers are, as independent callers do."""
    started, futures = time.monotonic(), []
    for number in range(times):
        time.sleep(max(0, started + number * over / times - time.monotonic()))
        futures.append(meanwhile(work))
    return [future.result() for future in futures]


def failed(answers: Iterable[DrillResponse]) -> int:
    return sum(not answer.ok for answer in answers)


def within(seconds: float, condition: Callable[[], object]) -> bool:
    """Whether the condition came true in that time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
