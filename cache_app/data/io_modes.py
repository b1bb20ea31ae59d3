"""How the cache runs loaders in each I/O mode. Its logic is written once, as coroutines."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias, TypeVar

from asgiref.sync import AsyncToSync, iscoroutinefunction, sync_to_async

from cache_app.data import transactions
from cache_app.data.entry import encode, encode_if_plain
from cache_app.data.locale import Locale
from seawall.cancellation import io_modes
from seawall.cancellation.interrupts import interruptible
from seawall.internals.asgiref import calling_loop, is_temporary, sync_thread_owner

T = TypeVar("T")


class LoopAffinity(NamedTuple):
    """The event loop and the `sync_to_async` thread that an async load needs in order to finish."""

    loop: asyncio.AbstractEventLoop
    sync_thread_owner: object


class SyncMode(io_modes.SyncMode):
    async def call(self, loader: Callable[[], Any]) -> Any:
        value = loader()
        if inspect.iscoroutine(value):
            value.close()
            raise TypeError("The loader is async. Await the call's async twin, such as aget_or_set.")
        return value

    async def encode(self, value: object) -> bytes:
        return encode(value)

    async def start(self, work: Coroutine[Any, Any, None], dropped: Callable[[], object]) -> None:
        """Run a load on the caller's thread, so that it uses the caller's database connection."""
        await work

    def sees_uncommitted(self) -> bool:
        return not transactions.visibility().committed_only

    def affinity(self) -> LoopAffinity | None:
        return None

    def would_deadlock(self, affinity: LoopAffinity | None) -> bool:
        """Whether this thread, by waiting for an async load, could keep it from ever finishing."""
        if affinity is None:
            return False
        with suppress(RuntimeError):  # No loop runs on this thread.
            return asyncio.get_running_loop() is affinity.loop
        return calling_loop() is affinity.loop and sync_thread_owner() is affinity.sync_thread_owner

    def for_thread(self, loader: Callable[[], Any]) -> Callable[[], Any]:
        return loader


class AsyncMode(io_modes.AsyncMode):
    async def io(self, function: Callable[..., T], *arguments: Any) -> T:
        """The function may pickle a lazy value, such as a QuerySet, that reads the language or time zone."""
        return await super().io(Locale.current().activated()(function), *arguments)

    async def call(self, loader: Callable[[], Any]) -> Any:
        value = loader() if iscoroutinefunction(loader) else (await sync_to_async(lambda: [loader()])())[0]
        return await interruptible(value) if inspect.isawaitable(value) else value

    async def encode(self, value: object) -> bytes:
        """Pickling a QuerySet runs its query, so only plain values are pickled on the loop."""
        return encode_if_plain(value) or await self.io(encode, value)

    async def start(self, work: Coroutine[Any, Any, None], dropped: Callable[[], object]) -> None:
        """Run a load as a task of its own, so that cancelling the caller's task does not end it."""
        task = io_modes.start_task(work)
        # A task that is cancelled before it starts runs no `finally` block, so `dropped` cleans up for it.
        task.add_done_callback(lambda _: task.cancelled() and dropped())

    def sees_uncommitted(self) -> bool:
        return False

    def affinity(self) -> LoopAffinity | None:
        return LoopAffinity(asyncio.get_running_loop(), sync_thread_owner())

    def would_deadlock(self, affinity: LoopAffinity | None) -> bool:
        return False

    def for_thread(self, loader: Callable[..., Any]) -> Callable[..., Any]:
        """The loader as a plain function. Its async part still runs on this loop, if the loop will last."""
        loop = asyncio.get_running_loop()
        lasting = not is_temporary(loop)  # Under WSGI the loop ends with the view.
        locale = Locale.current()

        async def localized(work: Awaitable[Any]) -> Any:
            with locale.activated():
                return await interruptible(work)

        async def run(work: Awaitable[Any]) -> Any:
            if lasting and loop is not asyncio.get_running_loop() and loop.is_running():
                work = _result_from(loop, asyncio.run_coroutine_threadsafe(localized(work), loop))
            return await interruptible(work)

        def load(*arguments: Any) -> Any:
            value = loader(*arguments)
            return AsyncToSync(run)(value) if inspect.isawaitable(value) else value

        return load


async def _result_from(loop: asyncio.AbstractEventLoop, work: Future[T]) -> T:
    """Await `work`, polling the loop, because a loop that is shutting down drops work silently."""
    result = asyncio.wrap_future(work)
    try:
        while not (result.done() or loop.is_closed()):
            await asyncio.wait([result], timeout=0.1)
    finally:
        if not loop.is_closed():
            result.cancel()
    if not result.done():
        raise asyncio.CancelledError
    return result.result()


IOMode: TypeAlias = SyncMode | AsyncMode
SYNC = SyncMode()
ASYNC = AsyncMode()
