"""How asgiref ties threads to event loops, for which it has no public API."""

import asyncio
import os

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext


def has_sync_caller() -> bool:
    """Whether this coroutine was started from a thread, which may be inside a transaction."""
    executor = getattr(AsyncToSync.executors, "current", None)
    return executor is not None and not getattr(executor, "_broken", False)


def sync_thread_owner() -> object:
    """The object by which `sync_to_async` picks its thread. None means the process's shared thread."""
    if has_sync_caller():
        return AsyncToSync.executors.current
    return SyncToAsync.thread_sensitive_context.get(None)


def calling_loop() -> asyncio.AbstractEventLoop | None:
    return getattr(SyncToAsync.threadlocal, "main_event_loop", None)


def set_calling_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Make this thread's `async_to_sync` calls run on `loop`. `sync_to_async` does so too, but costs more."""
    SyncToAsync.threadlocal.main_event_loop = loop
    SyncToAsync.threadlocal.main_event_loop_pid = os.getpid()


def is_temporary(loop: asyncio.AbstractEventLoop) -> bool:
    return loop in AsyncToSync.loop_thread_executors  # `async_to_sync` made it for a single call.


def use_thread_of(owner: ThreadSensitiveContext) -> None:
    """Run this task's `sync_to_async` calls on the thread of `owner`, which other tasks may share."""
    AsyncToSync.executors.current = None
    SyncToAsync.thread_sensitive_context.set(owner)


def has_thread(owner: ThreadSensitiveContext) -> bool:
    return owner in SyncToAsync.context_to_thread_executor
