"""Reads a function's parameters, although its annotations may name what only a type checker imports."""

import inspect
import sys
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    def signature(function: Callable[..., Any]) -> inspect.Signature:
        return inspect.signature(function, annotation_format=Format.FORWARDREF)

else:

    def signature(function: Callable[..., Any]) -> inspect.Signature:
        return inspect.signature(function)


def type_hints(function: Callable[..., Any], *, include_extras: bool = False) -> dict[str, Any]:
    """The type of each annotated parameter, or the exception that evaluating its annotation raised."""
    inner = inspect.unwrap(function)
    names = getattr(inner, "__globals__", {})
    generics = {each.__name__: each for each in getattr(inner, "__type_params__", ())}
    hints: dict[str, Any] = {}
    for name, parameter in signature(function).parameters.items():
        if parameter.annotation is not parameter.empty:
            alone = SimpleNamespace(__annotations__={name: parameter.annotation})
            try:
                hints |= typing.get_type_hints(alone, names, generics, include_extras)
            except (NameError, AttributeError, TypeError) as error:
                hints[name] = error
    return hints


def return_hint(function: Callable[..., Any]) -> Any:
    """The type that it returns, or `Any` if it does not say or the annotation cannot be evaluated."""
    if isinstance(function, type):
        return function
    try:
        alone = SimpleNamespace(
            __annotations__={"return": (written := signature(function).return_annotation)}
        )
        if written is inspect.Signature.empty:
            return Any
        inner = inspect.unwrap(getattr(function, "func", function))  # It may be a `partial`.
        return typing.get_type_hints(alone, getattr(inner, "__globals__", {}), include_extras=True)["return"]
    except (NameError, AttributeError, TypeError, ValueError):
        return Any
