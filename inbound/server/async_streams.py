"""The body of a response with an async iterator. It runs on the event loop, and holds no request thread."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.db import connections

from inbound import events
from inbound.server.streams import close_all
from seawall.cancellation import scopes
from seawall.cancellation.interrupts import interruptible
from seawall.cancellation.io_modes import ASYNC, start_task
from seawall.errors import Cancelled, Reason
from seawall.http.bodies import Broken
from seawall.http.front import Head
from seawall.internals.asgiref import has_thread, use_thread_of
from seawall.internals.django import original_iterator, resource_closers
from seawall.lifecycle.requests import Request, in_progress
from seawall.limits import thread_budget


class SyncThreads:
    """The few threads that run the streams' `sync_to_async` calls, each started when it is first needed.

    A stream keeps to one of them, since a cursor belongs to its thread's database connection. A thread for
    each stream, as Django's own handler has, would mean a connection for each client.
    """

    def __init__(self, count: int) -> None:
        self._streams = {ThreadSensitiveContext(): 0 for _ in range(count)}

    def join(self) -> ThreadSensitiveContext:
        thread = min(self._streams, key=self._streams.__getitem__)
        self._streams[thread] += 1
        use_thread_of(thread)
        return thread

    async def leave(self, thread: ThreadSensitiveContext) -> None:
        self._streams[thread] -= 1
        if has_thread(thread):
            await sync_to_async(self._close_connections)(thread)

    def _close_connections(self, thread: ThreadSensitiveContext) -> None:
        for connection in connections.all(initialized_only=True):
            is_broken = connection.errors_occurred and connection.connection and not connection.is_usable()
            if is_broken or not self._streams[thread]:
                connection.close()


class AsyncIteration:
    """Made on the request's thread. A task then runs the iterator, one part ahead of the client."""

    def __init__(self, response: Any, head: Head, scope: scopes.Scope, threads: SyncThreads) -> None:
        self._head, self._scope, self._threads = head, scope, threads
        self._parts, self._original = response.streaming_content, original_iterator(response)
        self._queue: asyncio.Queue[bytes | None] = asyncio.Queue(1)  # None is the end.
        self._ended = self._is_whole = False
        self.closers: list[Callable[[], object]] = resource_closers(response).copy()
        resource_closers(response).clear()

    def start(self) -> None:
        async def start() -> None:
            start_task(self._run())

        in_progress[self] = Request(self._head.method, self._head.path, self._scope, self._head)
        async_to_sync(start)()  # This way the task inherits the request's language, time zone and the like.

    async def read(self) -> bytes:
        part = None if self._ended and self._queue.empty() else await self._queue.get()
        if part is None and not self._is_whole:
            raise Broken
        return part or b""

    def close(self) -> None:
        if not self._ended:
            self._scope.cancel(Reason.ABANDONED)

    async def _run(self) -> None:
        method, path, thread = self._head.method, self._head.path, self._threads.join()
        thread_budget.current.set(None)
        scopes.current.set(self._scope)
        try:
            await interruptible(self._fill())
            self._is_whole = True
        except Cancelled as error:
            if error.reason is not Reason.ABANDONED:
                events.cancelled(method=method, path=path, reason=error.reason.value)
        except (Exception, SystemExit) as error:
            events.failed(exc_info=error, method=method, path=path)
        finally:
            scopes.current.set(None)  # Cleaning up is never cancelled.
            await self._clean_up(thread)

    async def _fill(self) -> None:
        async for part in self._parts:
            if part:
                await self._queue.put(part)

    async def _clean_up(self, thread: ThreadSensitiveContext) -> None:
        try:
            if hasattr(self._original, "aclose"):  # Django's wrapper leaves that to the garbage collector.
                await self._original.aclose()
        except Exception as error:
            events.failed(exc_info=error, method=self._head.method, path=self._head.path)
        finally:
            self._ended = True
            with suppress(asyncio.QueueFull):
                self._queue.put_nowait(None)
            del in_progress[self]
            await ASYNC.io(close_all, self.closers)  # Giving a permit back may take a trip to Redis.
            await self._threads.leave(thread)
