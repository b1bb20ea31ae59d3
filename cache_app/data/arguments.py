"""A function's arguments as text that is the same in every process, and differs when they do."""

import dataclasses
import datetime
import json
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from django.db.models import Model
from django.utils.functional import LazyObject

from cache_app.errors import Uncacheable

MAX_DEPTH = 32


class _Unstable(Exception):
    pass


def serialize(arguments: Mapping[str, Any]) -> str:
    serialized = {}
    for name, value in arguments.items():
        try:
            serialized[name] = _serialize(value, 0)
        except _Unstable as error:
            raise Uncacheable(
                f"The argument {name!r} has no stable key: {error}. Pass an id, give the class a "
                f"__cache_key__() method, or use @cached(ignore=[{name!r}]) if the result is the same anyway."
            ) from None
    return json.dumps(serialized)


def _serialize(value: Any, depth: int) -> Any:
    """JSON in which every list starts with a kind, so that 1, 1.0, True and "1" all differ."""
    kind = value.__class__ if isinstance(value, LazyObject) else type(value)  # `request.user` is lazy.
    if value is None or kind in (bool, int, float, str):
        return value
    if depth > MAX_DEPTH:
        raise _Unstable(f"it is nested more than {MAX_DEPTH} deep")

    def each(values: Any) -> list[Any]:
        return [_serialize(item, depth + 1) for item in values]

    name = f"{kind.__module__}.{kind.__qualname__}"
    if isinstance(value, type):
        return ["class", f"{value.__module__}.{value.__qualname__}"]
    if hasattr(value, "__cache_key__"):
        return [name, *each([value.__cache_key__()])]
    if isinstance(value, Enum):
        return [name, *each([value.value])]
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, Model):
        if value.pk is None or value._state.adding:
            raise _Unstable(f"the {kind.__name__} is not saved")
        return [name, value._state.db, *each([value.pk])]
    if isinstance(value, bytes | bytearray):
        return ["bytes", value.hex()]
    if isinstance(value, datetime.date | datetime.time):
        return [name, value.isoformat(), str(getattr(value, "tzinfo", ""))]
    if isinstance(value, Decimal | UUID | PurePath | datetime.timedelta | range):
        return [name, str(value)]
    if isinstance(value, list | tuple):
        return [name, *each(value)]
    if isinstance(value, set | frozenset):
        return ["set", *sorted(each(value), key=json.dumps)]
    if isinstance(value, dict):  # `dict.items` also sees every value of a QueryDict.
        return ["dict", *sorted(each(dict.items(value)), key=json.dumps)]
    if dataclasses.is_dataclass(value):
        return [name, *each(getattr(value, field.name) for field in dataclasses.fields(value))]
    if _is_stateless(value, kind):
        return [name]
    raise _Unstable(f"a {kind.__name__} is not known by its value")


def _is_stateless(value: Any, kind: Any) -> bool:
    """An instance of a plain Python class with no attributes is told apart by its class alone."""
    plain = all("__module__" in vars(base) and not vars(base).get("__slots__") for base in kind.__mro__[:-1])
    return plain and getattr(value, "__dict__", None) == {} and kind.__new__ is object.__new__
