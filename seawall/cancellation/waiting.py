"""Waits that obey the cancellation, for threads and for coroutines."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from seawall.cancellation.scopes import Watch, current


def wait(future: Future[Any], timeout: float | None = None) -> bool:
    """Block until `future` is done (True) or `timeout` passes (False), or raise `Cancelled`."""
    if future.done():
        return _outcome(future)
    woken = threading.Event()
    future.add_done_callback(lambda _: woken.set())
    with Watch(woken.set):
        woken.wait(timeout)
    return _outcome(future)


async def await_(future: Future[Any], timeout: float | None = None) -> bool:
    """`wait` for a coroutine. Cancelling its task leaves `future` alone, since others may share it."""
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    def wake_from_any_thread(_: object = None) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            if _in_task_of(loop):
                wake()  # `call_soon_threadsafe` would cost a system call and a turn of the loop.
            else:
                loop.call_soon_threadsafe(wake)

    future.add_done_callback(wake_from_any_thread)
    timer = None if timeout is None else loop.call_later(timeout, wake)
    try:
        with Watch(wake_from_any_thread):
            await woken
    finally:
        if timer is not None:
            timer.cancel()
    return _outcome(future)


def _in_task_of(loop: asyncio.AbstractEventLoop) -> bool:
    """Return whether the caller is one of the loop's tasks.

    Checking the thread is not enough: a signal handler runs on it too, perhaps while the loop is asleep.
    """
    try:
        task = asyncio.current_task()
    except RuntimeError:  # No loop runs on this thread.
        return False
    return task is not None and task.get_loop() is loop


def _outcome(future: Future[Any]) -> bool:
    if scope := current.get():
        scope.check()
    return future.done()
