"""A body that is left for a deferred response to stream, unless something in Django reads it first."""

import asyncio
import io
from concurrent.futures import Future
from threading import get_ident
from typing import IO, Any

from django.http import HttpRequest

from inbound import refusals
from inbound.server.capacity import Capacity
from inbound.server.uploads import Body, Upload, receive_body
from seawall.cancellation import waiting
from seawall.http.front import Head

LAZY_BODY = "seawall.lazy_body"  # A key of `request.META`.
UPLOADS = ("request", "uploads")  # Their name in the thread budget.


class LazyBody:
    """Made on the event loop. Its first reader waits while the loop takes all of it in."""

    def __init__(self, head: Head, upload: Upload, capacity: Capacity) -> None:
        self._head, self._upload, self._capacity = head, upload, capacity
        self._loop, self._loop_thread = asyncio.get_running_loop(), get_ident()
        self._meta: dict[str, Any] = {}
        self._taking: Future[Body] | None = None
        self._is_gone = False

    def open(self) -> IO[bytes]:
        return _File(self)  # type: ignore[return-value]

    def attach(self, request: HttpRequest) -> None:
        if "CONTENT_LENGTH" not in request.META:
            request.META = _Meta(request.META)
        request.META[LAZY_BODY] = self
        self._meta = request.META

    def wait(self) -> Body:
        """Block until the whole body is here. Raises `Cancelled`, also if the body is refused."""
        if self._taking is None or not self._taking.done():
            if get_ident() == self._loop_thread:
                raise RuntimeError("This request's body is still to come. Read it through sync_to_async.")
            budget = self._capacity.budget
            counted = budget.take(UPLOADS)  # Slow clients must not hold every thread.
            try:
                waiting.wait(self._start(may_wait=counted))
            finally:
                if counted:
                    budget.give_back(UPLOADS)
        assert self._taking is not None
        try:
            body = self._taking.result()
        except refusals.Rejection as refusal:
            raise refusal.stop(self._meta) from None
        self._meta["CONTENT_LENGTH"] = str(body.size)
        return body

    async def hand_over(self) -> Body | None:
        """The whole body if Django has asked for it. Otherwise None, and Django can no longer have it."""
        self._is_gone = True
        return await asyncio.wrap_future(self._taking) if self._taking else None

    def close(self) -> None:
        self._is_gone = True
        if self._taking and not self._taking.cancel() and not self._taking.exception():
            self._taking.result().close()

    def _start(self, *, may_wait: bool) -> Future[Body]:
        if self._taking is None:
            if self._is_gone:
                raise OSError("The request's body cannot be read after its view has ended.")
            taking = receive_body(self._head, self._upload, self._capacity, may_wait=may_wait)
            self._taking = asyncio.run_coroutine_threadsafe(taking, self._loop)
        return self._taking


class _File(io.IOBase):
    def __init__(self, body: LazyBody) -> None:
        self._body = body
        self._file: IO[bytes] | None = None

    def read(self, size: int = -1, /) -> bytes:
        return self._opened().read(size)

    def readline(self, size: int | None = -1, /) -> bytes:
        return self._opened().readline(-1 if size is None else size)

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            self._file = self._body.wait().open()
        return self._file


class _Meta(dict[str, Any]):
    """`request.META` for a chunked body. Asking for its length takes the body in.

    DRF and the multipart parser ask before they read, and take a body without a length for an empty one.
    """

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key == "CONTENT_LENGTH" else super().get(key, default)

    def __missing__(self, key: str) -> str:
        if key != "CONTENT_LENGTH":
            raise KeyError(key)
        return str(self[LAZY_BODY].wait().size)
