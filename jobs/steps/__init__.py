"""Durable steps. A job that runs again skips the steps that it has finished, and gets their results.

The functions import late, because this package is imported before models can be.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from asgiref.sync import sync_to_async

from jobs.errors import JobError, WaitTimeout
from jobs.execution.context import current_job
from seawall.cancellation.interrupts import held_back
from seawall.config.values import DurationLike

if TYPE_CHECKING:
    from jobs.definition.decorator import JobFunction
    from jobs.steps.replay import Replay

__all__ = [
    "WaitTimeout",
    "aemit",
    "arun",
    "asleep",
    "await_for",
    "emit",
    "idempotency_key",
    "run",
    "sleep",
    "wait_for",
]

T = TypeVar("T")


def run(
    name: str,
    function: Callable[..., T],
    /,
    *args: Any,
    atomic: bool = False,
    undo: "JobFunction[..., Any] | None" = None,
    **kwargs: Any,
) -> T:
    """Call `function` and record its result, unless an earlier run of this job has.

    With `atomic`, its writes to the default database commit with that record, and happen once. Otherwise it
    runs at least once. `undo` is a job that gets the result if this job fails for good or is cancelled.
    """
    result: T = _replay("arun").run(name, function, args, kwargs, atomic, undo)
    return result


def sleep(name: str, duration: DurationLike) -> None:
    """Free the worker, and go on from here once `duration` has passed since this was first reached."""
    _replay("asleep").sleep(name, duration)


def wait_for(event: str, *, timeout: DurationLike = "30d") -> Any:
    """Free the worker until `event` has been emitted, and return its value. Raises `WaitTimeout`."""
    return _replay("await_for").wait_for(event, timeout)


def emit(event: str, value: Any = None) -> bool:
    """Store an event in the caller's transaction. False if it has been emitted before: that value stands."""
    from jobs.steps import emitting

    return emitting.emit(event, value)


def idempotency_key() -> str:
    """A key that is the same in every attempt of the step that is running, and differs from any other's."""
    replay: Replay | None = current_job().replay
    if replay is None or replay.idempotency_key is None:
        raise JobError("`steps.idempotency_key()` works only inside a function that `steps.run` has called.")
    return replay.idempotency_key


@overload
async def arun(name: str, function: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> T: ...
@overload
async def arun(name: str, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T: ...
async def arun(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`run` for an async job. `function` may be sync or async."""
    return await _on_the_jobs_thread(run, name, function, *args, **kwargs)


async def asleep(name: str, duration: DurationLike) -> None:
    await _on_the_jobs_thread(sleep, name, duration)


async def await_for(event: str, *, timeout: DurationLike = "30d") -> Any:
    return await _on_the_jobs_thread(wait_for, event, timeout=timeout)


async def aemit(event: str, value: Any = None) -> bool:
    return await sync_to_async(emit)(event, value)


async def _on_the_jobs_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from jobs.steps.replay import gatherable

    # The step is cancelled from within, so that what it has finished is still recorded.
    with held_back(), gatherable():
        return await sync_to_async(function)(*args, **kwargs)


def _replay(async_name: str) -> "Replay":
    from jobs.steps.replay import Replay

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return Replay.of(current_job())
    raise JobError(f"In async code, write `await steps.{async_name}(...)`.")
