"""Stores what a step returned or raised, so that a later run of its job sees the same."""

import json
import sys
from contextlib import suppress
from functools import lru_cache, reduce
from types import NoneType
from typing import Any

from jobs.definition import exact_values
from jobs.definition.arguments import Arguments
from jobs.errors import MAX_ERROR_LENGTH, BadArguments, StepFailed, summary

VERSION = 1
MAX_ERROR_SIZE = 20_000

_NONE = json.dumps({"v": 1, "arguments": {"result": None}})  # It is stored as empty text.


def encode(hint: Any, result: Any) -> str:
    """By its function's return annotation, as a job's argument is by its own. Raises `BadArguments`."""
    if result is None and hint in (Any, NoneType):
        return ""
    codec = _codec(hint)
    text = codec.encode((result,), {})
    if hint is Any or exact_values.is_json(codec.decode(text).arguments["result"]):
        return text
    return json.dumps(json.loads(text) | {"needs_annotation": True}, separators=(",", ":"))


def decode(hint: Any, text: str) -> Any:
    if not text and hint in (Any, NoneType):
        return None
    if hint is Any and "needs_annotation" in json.loads(text):
        raise BadArguments("its function no longer has the return annotation that gives its type.")
    return _codec(hint).decode(text or _NONE).arguments["result"]


def complaint(error: Exception) -> str:
    if not isinstance(error, BadArguments):
        return summary(error)
    return str(error).removeprefix(": ").replace("the argument `result`", "it")


def _codec(hint: Any) -> Arguments:
    try:
        return _codec_for(hint)
    except TypeError:  # The annotation is not hashable.
        return _codec_for.__wrapped__(hint)


@lru_cache(maxsize=1024)
def _codec_for(hint: Any) -> Arguments:
    def step(result: Any) -> None: ...

    step.__annotations__["result"] = hint
    return Arguments("", step)


def encode_error(error: BaseException, steps_begun: int) -> str:
    """Its class, its arguments, and those of its attributes that are plain values.

    `steps_begun` is how many steps the job had begun without knowing of the error.
    """
    stored = {
        "v": VERSION,
        "summary": summary(error),
        "steps_begun": steps_begun,
        "class": [type(error).__module__, type(error).__qualname__],
    }
    with suppress(Exception):  # It may run the error's own code.
        args = [it if exact_values.is_json(it) else str(it)[:MAX_ERROR_LENGTH] for it in error.args]
        attributes = {name: it for name, it in vars(error).items() if exact_values.is_json(it)}
        if len(text := json.dumps(stored | {"args": args, "attributes": attributes})) <= MAX_ERROR_SIZE:
            return text
    return json.dumps(stored)


def was_caught(text: str, steps_begun: int) -> bool:
    """Whether the job has gone on to another step since it learned of this error."""
    return bool(text) and steps_begun > json.loads(text)["steps_begun"]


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
