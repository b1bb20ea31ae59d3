"""Calls a job's function or hook, and handles whatever it returns or raises."""

import dis
import inspect
import traceback
from collections.abc import Awaitable, Callable
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from asgiref.sync import async_to_sync
from celery.exceptions import TaskPredicate

from jobs.errors import Fail, Interrupted
from seawall.cancellation.interrupts import interruptible


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run `function` to completion. A decorator can hide an `async def`, so this inspects the result."""
    result = function(*args, **kwargs)
    if inspect.isawaitable(result):
        result = async_to_sync(_awaited)(result)
    # A generator expression is only a result that cannot be stored: the function's body has run.
    if isinstance(result, GeneratorType | AsyncGeneratorType) and result.__name__ != "<genexpr>":
        raise Fail(f"It returned the generator {result.__name__}(), whose body nothing would run.")
    return result


async def _awaited(result: Awaitable[Any]) -> Any:
    while inspect.isawaitable(result):
        result = await interruptible(result)
    return result


def is_ctrl_c(error: BaseException | None) -> bool:
    """Whether it is a KeyboardInterrupt that came from a signal, and not from a `raise` statement."""
    if not isinstance(error, KeyboardInterrupt) or (last := error.__traceback__) is None:
        return False
    while last.tb_next is not None:
        last = last.tb_next
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS"


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}({error})"
    except BaseException:
        return type(error).__name__


def printable(error: Exception) -> Exception:
    """`error`, or a stand-in if even its traceback cannot be formatted."""
    try:
        traceback.format_exception(error)
    except BaseException:
        return _stand_in(error)
    return error


def reportable(error: Exception) -> Exception:
    """`error`, or a stand-in if Celery would take it for an instruction or would fail to show it."""
    try:
        str(error), repr(error)
    except BaseException:
        return _stand_in(error)
    return _stand_in(error) if isinstance(error, TaskPredicate) else error


def _stand_in(error: Exception) -> Exception:
    return Interrupted(f"The job raised {describe(error)}.").with_traceback(error.__traceback__)
