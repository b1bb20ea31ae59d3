"""Gives each request that is meant for Django its id, and counts its answer."""

import time
from collections.abc import Callable
from typing import Any

from inbound import events
from seawall.http.front import Head
from seawall.telemetry import request_ids

_NAME = request_ids.HEADER.lower()
_RAW_NAME = _NAME.encode()


class RequestTracker:
    """The header is added outside the middleware, so that no cache stores one request's id for another."""

    __slots__ = ("_head", "_id", "_started", "_token")

    def __init__(self, head: Head) -> None:
        self._head = head
        self._started = time.monotonic()
        self._id = request_ids.adopt(head.headers.get(_NAME))

    def __enter__(self) -> "RequestTracker":
        self._token = request_ids.current.set(self._id)
        return self

    def __exit__(self, *_: object) -> None:
        request_ids.current.reset(self._token)

    def answered(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        if _RAW_NAME not in [name.lower() for name, _ in headers]:
            headers.append((_RAW_NAME, self._id.encode()))
        self._count(status)

    def around(self, start_response: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `start_response`, to add the request id and count the status."""

        def start(status: str, headers: list[tuple[str, str]]) -> Any:
            if _NAME not in [name.lower() for name, _ in headers]:
                headers.append((request_ids.HEADER, self._id))
            self._count(int(status[:3]))
            return start_response(status, headers)

        return start

    def _count(self, status: int) -> None:
        seconds = time.monotonic() - self._started
        events.answered(method=self._head.method, path=self._head.path, status=status, seconds=seconds)
