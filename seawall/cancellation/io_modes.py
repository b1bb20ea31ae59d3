"""The two ways to run logic that is written once, as coroutines: on a thread, or on an event loop.

Under `SyncMode` nothing ever suspends, so a thread can run such a coroutine without an event loop.
"""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

from django.db import connections

from seawall.cancellation import waiting
from seawall.processes.state import per_process, start_thread

T = TypeVar("T")
Work: TypeAlias = Coroutine[Any, Any, None]

IO_THREADS = 16

_threads = per_process(lambda: ThreadPoolExecutor(IO_THREADS, thread_name_prefix="seawall-io"))
_shared: per_process[dict[Hashable, Future[Any]]] = per_process(dict)
_tasks: set[asyncio.Task[Any]] = set()  # The event loop holds its tasks only weakly.


class SyncMode:
    def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            work.send(None)
        except StopIteration as finished:
            result: T = finished.value
            return result
        work.close()
        raise RuntimeError("A coroutine awaited an event loop, but it was called from synchronous code.")

    async def io(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    shared_io = io

    async def wait(self, future: Future[Any], timeout: float | None = None) -> bool:
        return waiting.wait(future, timeout)

    def spawner(self, name: str) -> Callable[[Work], object]:
        """Return a function with which any thread can start work beside the caller, in its context."""
        context = contextvars.copy_context()
        return lambda work: start_thread(name, lambda: context.copy().run(self.run, work))


class AsyncMode:
    async def io(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a short blocking function, such as a Redis command, on one of a few shared threads."""
        return await asyncio.wrap_future(_submit(function, arguments))

    async def shared_io(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`io` for set-up work. Callers who ask for the same thing at once share one run of it."""
        running, key = _shared(), (function, arguments)
        if (future := running.get(key)) is None:
            # In an empty context, so that the first caller's cancellation does not end it for the others.
            future = running[key] = contextvars.Context().run(_submit, function, arguments)
            future.add_done_callback(lambda _: running.pop(key, None))
        await waiting.await_(future)
        result: T = future.result()
        return result

    async def wait(self, future: Future[Any], timeout: float | None = None) -> bool:
        return await waiting.await_(future, timeout)

    def spawner(self, name: str) -> Callable[[Work], object]:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()

        def spawn(work: Work) -> None:
            try:
                loop.call_soon_threadsafe(start_task, work, context=context.copy())
            except RuntimeError:  # The loop has closed.
                work.close()

        return spawn


def start_task(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task, and keep a reference to it so that it is not garbage collected before it ends."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def _submit(function: Callable[..., T], arguments: tuple[Any, ...]) -> Future[T]:
    def run() -> T:
        try:
            return function(*arguments)
        finally:  # Pickling a QuerySet runs its query, and no request ends on these threads.
            for connection in connections.all(initialized_only=True):
                connection.close()

    return _threads().submit(contextvars.copy_context().run, run)


IOMode: TypeAlias = SyncMode | AsyncMode
SYNC = SyncMode()
ASYNC = AsyncMode()
