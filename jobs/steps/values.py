"""Stores what a step returned or raised, so that a later run of its job sees the same."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any

from jobs.definition import exact_values
from jobs.definition.arguments import Arguments
from jobs.errors import MAX_ERROR_LENGTH, BadArguments, StepFailed, summary
from seawall import signatures

VERSION = 1
MAX_ERROR_SIZE = 20_000


def encode(function: Callable[..., Any], result: Any) -> str:
    """By the function's return annotation, as a job's argument is by its own. Raises `BadArguments`."""
    return "" if result is None else _codec(function).encode((result,), {})


def decode(function: Callable[..., Any], text: str) -> Any:
    return _codec(function).decode(text).arguments["result"] if text else None


def complaint(error: BadArguments) -> str:
    return str(error).removeprefix(": ").replace("the argument `result`", "it")


def _codec(function: Callable[..., Any]) -> Arguments:
    hint = signatures.return_hint(function)
    try:
        return _codec_for(hint)
    except TypeError:  # The annotation is not hashable.
        return _codec_for.__wrapped__(hint)


@lru_cache(maxsize=1024)
def _codec_for(hint: Any) -> Arguments:
    def step(result: Any) -> None: ...

    step.__annotations__["result"] = hint
    return Arguments("", step)


def encode_error(error: BaseException) -> str:
    """Its class, its arguments, and those of its attributes that are plain values."""
    stored = {
        "v": VERSION,
        "summary": summary(error),
        "class": [type(error).__module__, type(error).__qualname__],
    }
    with suppress(Exception):  # It may run the error's own code.
        args = [it if exact_values.is_json(it) else str(it)[:MAX_ERROR_LENGTH] for it in error.args]
        attributes = {name: it for name, it in vars(error).items() if exact_values.is_json(it)}
        if len(text := json.dumps(stored | {"args": args, "attributes": attributes})) <= MAX_ERROR_SIZE:
            return text
    return json.dumps(stored)


def decode_error(text: str) -> BaseException:
    """A `StepFailed` if the class is gone. It imports nothing, and calls no `__init__`."""
    stored = json.loads(text)
    module, name = stored["class"]
    with suppress(Exception):
        kind: Any = reduce(getattr, name.split("."), sys.modules[module])
        if issubclass(kind, BaseException):
            error: BaseException = kind.__new__(kind, *(args := stored.get("args", [stored["summary"]])))
            error.args = tuple(args)
            vars(error).update(stored.get("attributes", {}))
            return error
    return StepFailed(stored["summary"])
