"""Carries the cancellation into async code that knows nothing of it, by cancelling its task."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from seawall.cancellation.scopes import Watch, current
from seawall.errors import Cancelled, Reason

T = TypeVar("T")


class _Interrupter:
    def __init__(self, task: asyncio.Task[Any]) -> None:
        self.active = True
        self.fired = False
        self._task = task
        self._scope = current.get()
        self._holds = 0
        self._lock = threading.Lock()

    def hold(self) -> None:
        with self._lock:
            self._holds += 1

    def release(self) -> None:
        with self._lock:
            self._holds -= 1
        if self._scope is not None and self._scope.reason:
            self.request()

    def request(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._task.get_loop().call_soon_threadsafe(self._interrupt)

    def _interrupt(self) -> None:
        cancelled = self._scope is not None and self._scope.reason is not None
        if self.active and cancelled and not self._holds and not self.fired:
            self.fired = True
            # Cancel it now, because by the loop's next iteration the task may be shielded.
            self._task.cancel()


_innermost: ContextVar[_Interrupter | None] = ContextVar("seawall_interrupter", default=None)


async def interruptible(work: Awaitable[T]) -> T:
    """Await `work`, and raise `Cancelled` from whatever it is awaiting when the cancellation is set."""
    task = asyncio.current_task()
    assert task is not None
    if outer := _innermost.get():
        outer.hold()  # An outer `interruptible` may follow another scope, so suspend it.
    earlier = task.cancelling()
    token = _innermost.set(interrupter := _Interrupter(task))
    try:
        with Watch(interrupter.request):
            return await work
    except asyncio.CancelledError as error:
        if interrupter.fired and task.cancelling() <= earlier + 1:  # Nobody else has cancelled it.
            scope = current.get()
            raise Cancelled((scope and scope.reason) or Reason.DEADLINE) from error
        raise
    finally:
        interrupter.active = False
        if interrupter.fired:
            task.uncancel()
        if outer:
            outer.release()
        _innermost.reset(token)


def hold_back() -> Callable[[], None]:
    """Keep the surrounding task from being cancelled, and return a function that allows it again."""
    if (interrupter := _innermost.get()) is None:
        return lambda: None
    interrupter.hold()
    return interrupter.release


@contextmanager
def held_back() -> Iterator[None]:
    release = hold_back()
    try:
        yield
    finally:
        release()
