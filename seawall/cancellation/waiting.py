"""Waits that obey the cancellation, for threads and for coroutines."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from seawall.cancellation.scopes import Watch, current


def wait(future: Future[Any], timeout: float | None = None) -> bool:
    """Block until `future` is done (True) or `timeout` passes (False), or raise `Cancelled`."""
    woken = threading.Event()
    future.add_done_callback(lambda _: woken.set())
    with Watch(woken.set):
        woken.wait(timeout)
    return _outcome(future)


async def await_(future: Future[Any], timeout: float | None = None) -> bool:
    """`wait` for a coroutine. Cancelling its task leaves `future` alone, since others may share it."""
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake(_: object = None) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(woken.set)

    future.add_done_callback(wake)
    with Watch(wake), suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await woken.wait()
    return _outcome(future)


def _outcome(future: Future[Any]) -> bool:
    if scope := current.get():
        scope.check()
    return future.done()
