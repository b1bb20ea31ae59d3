"""Copies a loader's error for the threads and processes that waited for the load."""

import json
import sys
from functools import reduce
from typing import Any, TypeVar

from cache_app.errors import LoadFailed
from seawall.formatting import shorten

ErrorT = TypeVar("ErrorT", bound=BaseException)

MAX_TEXT_LENGTH = 1000


def copy_of(error: BaseException) -> BaseException:
    """Each waiter raises its own copy, because threads that raise one object share its traceback."""
    try:
        copy = _build(type(error), error.args, vars(error))
    except TypeError:  # A class written in C, such as pydantic's ValidationError.
        return error
    if type(error).__reduce__ is not BaseException.__reduce__ or str(copy) != str(error):
        return error  # It has state that `args` and `__dict__` do not hold.
    copy.__cause__ = error.__cause__
    return copy.with_traceback(error.__traceback__)


def describe(error: Exception) -> bytes:
    """The error's class and plain attributes. A pickle would also carry requests and their secrets."""
    kind = type(error)
    arguments = [arg if _is_plain(arg) else shorten(str(arg), MAX_TEXT_LENGTH) for arg in error.args[:10]]
    attributes = {name: value if _is_plain(value) else None for name, value in vars(error).items()}
    return json.dumps([kind.__module__, kind.__qualname__, arguments, attributes]).encode()


def rebuild(description: bytes) -> Exception:
    module, name, arguments, attributes = json.loads(description)
    try:
        kind: Any = reduce(getattr, name.split("."), sys.modules[module])
        if issubclass(kind, Exception):
            error: Exception = _build(kind, tuple(arguments), attributes)
            str(error)  # Some classes cannot be shown without what was left out.
            return error
    except Exception:
        pass
    return LoadFailed(f"The load failed in another process with {module}.{name}.")


def _build(kind: type[ErrorT], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> ErrorT:
    error = kind.__new__(kind)  # Constructors often take other arguments than those that they keep.
    error.args = arguments
    vars(error).update(attributes)
    return error


def _is_plain(value: object) -> bool:
    if type(value) is str:
        return len(value) <= MAX_TEXT_LENGTH
    return value is None or type(value) in (bool, int, float)
