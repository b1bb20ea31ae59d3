"""Turns what is wrong with a configuration into one line for each key, with its fix."""

import difflib
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from seawall.errors import ConfigError
from seawall.formatting import one_line

Model = TypeVar("Model", bound=BaseModel)

_FIXES = {
    "missing": "this key is required",
    "model_type": "expected a table of keys",
    "dict_type": "expected a table of keys",
    "tuple_type": 'expected a list, such as ["a", "b"]',
    "frozen_set_type": 'expected a list, such as ["a", "b"]',
    "int_type": "expected a whole number, without quotes",
    "float_type": "expected a number, without quotes",
    "string_type": "expected text in quotes",
    "bool_type": "expected true or false",
    "bool_parsing": "expected true or false",
    "string_pattern_mismatch": "not a usable name; use letters, digits, - and _",
}


class InvalidValues(ConfigError):
    fixes: dict[str, str]  # By top-level key, for a form that has a field for each.


def validate(model: type[Model], values: object, source: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = [one_line(f"  {_key(found)}: {_fix(model, found)}") for found in error.errors()]
        invalid = InvalidValues("\n".join([f"Cannot use {source}:", *dict.fromkeys(lines)]))
        invalid.fixes = {_key(found).partition(".")[0]: _fix(model, found) for found in error.errors()}
        raise invalid from None


def _key(found: ErrorDetails) -> str:
    return ".".join(str(part) for part in found["loc"] if part != "[key]") or "(top level)"


def _fix(model: type[BaseModel], found: ErrorDetails) -> str:
    if found["type"] != "extra_forbidden":
        return _FIXES.get(found["type"]) or found["msg"].removeprefix("Value error, ").removeprefix("Input ")
    *path, unknown = found["loc"]
    known = sorted(_section_at(model, path).model_fields)
    if close := difflib.get_close_matches(str(unknown).lower(), known, n=1):
        return f"unknown key; did you mean {close[0]}?"
    return f"unknown key; the keys here are {', '.join(known)}"


def _section_at(model: type[BaseModel], path: list[int | str]) -> type[BaseModel]:
    parts = iter(path)
    for part in parts:
        annotation = model.model_fields[str(part)].annotation
        if typing.get_origin(annotation) in (dict, tuple):
            next(parts, None)  # The user's own name for an item, or its place in a list.
        model = next(_sections_in(annotation), model)
    return model


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections_in(argument)
