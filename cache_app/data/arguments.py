"""A function's arguments as text that is the same in every process, and differs when they do.

A *call* is what `invalidate()` forgets. Equal dicts make the same call, and so do two copies of a row. A
*variant* of the call also has all else that the function could tell apart, such as a dict's order, a row's
fields, or whether a string is marked safe.
"""

import dataclasses
import datetime
import functools
import pickle
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from django.db.models import Model
from django.db.models.fields.files import FieldFile
from django.utils.functional import LazyObject, cached_property

from cache_app.errors import Uncacheable

MAX_DEPTH = 32

_SCALARS = frozenset({type(None), bool, int, float, str})
_BUILT_IN = frozenset({bytes, bytearray, list, tuple, set, frozenset, dict})
_class_names: WeakKeyDictionary[type, str] = WeakKeyDictionary()


class UnknownState(Exception):
    """An argument has an attribute that cannot be compared, so its call has no known variant."""


class _Unstable(Exception):
    pass


def call_of(arguments: Mapping[str, Any]) -> str:
    return _text(arguments, exact=False)


def variant_of(arguments: Mapping[str, Any]) -> str:
    return _text(arguments, exact=True)


def _text(arguments: Mapping[str, Any], exact: bool) -> str:
    serialized = {}
    for name, value in arguments.items():
        try:
            serialized[name] = _serialize(value, exact, 0)
        except _Unstable as error:
            raise Uncacheable(
                f"The argument {name!r} has no stable key: {error}. Pass an id, give the class a "
                f"__cache_key__() method, or use @cached(ignore=[{name!r}]) if the result is the same anyway."
            ) from None
    return repr(serialized)


def _serialize(value: Any, exact: bool, depth: int) -> Any:
    """Scalars and lists. Every list starts with a kind, so that [1], (1,) and {1} all differ."""
    if type(value) in _SCALARS:
        return value
    if depth > MAX_DEPTH:
        raise _Unstable(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, LazyObject):  # Such as `request.user`.
        return _serialize(value.__reduce__()[1][0], exact, depth + 1)
    if isinstance(value, type):
        return ["class", _name_of(value)]

    def each(values: Iterable[Any]) -> list[Any]:
        return [_serialize(item, exact, depth + 1) for item in values]

    kind, fields = type(value), list[str]()
    name = _name_of(kind)
    if hasattr(value, "__cache_key__"):
        return [name, *each([value.__cache_key__()])]
    if isinstance(value, Enum):
        return [name, *each([value.value])]
    if isinstance(value, Decimal | UUID | PurePath | datetime.timedelta | range):
        return [name, str(value)]
    if isinstance(value, datetime.date | datetime.time):
        return [name, value.isoformat(), str(getattr(value, "tzinfo", "")), getattr(value, "fold", 0)]
    content: Any
    if isinstance(value, str):
        content = "".join(value)
    elif isinstance(value, Model):
        if value.pk is None or value._state.adding:
            raise _Unstable(f"the {kind.__name__} is not saved")
        content, fields = [name, value._state.db, *each([value.pk])], ["_state"]
    elif isinstance(value, bytes | bytearray):
        content = ["bytes", value.hex()]
    elif isinstance(value, list | tuple):
        content = [name, *each(value)]
    elif isinstance(value, set | frozenset):
        content = ["set", *sorted(each(value), key=repr)]
    elif isinstance(value, dict):  # `dict.__getitem__` also sees every value of a QueryDict.
        items = each((key, dict.__getitem__(value, key)) for key in value)
        content = ["dict", *(items if exact else sorted(items, key=repr))]
    elif dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value)]
        content = [name, *each(getattr(value, field) for field in fields)]
    elif _is_stateless(value, kind):
        content = [name]
    else:
        raise _Unstable(f"a {kind.__name__} is not known by its value")
    if not exact:
        return content
    return [name, content] if kind in _BUILT_IN else [name, content, _state_of(value, fields, depth + 1)]


def _state_of(value: Any, known: list[str], depth: int) -> dict[str, Any]:
    """The object's other attributes, apart from those that it computes on first use."""
    attributes = {"default_factory": value.default_factory} if isinstance(value, defaultdict) else {}
    state: Any = object.__getstate__(value)  # The attributes, or those and the slots.
    for part in state if isinstance(state, tuple) else [state]:
        attributes.update(part or {})
    kind: type = type(value)
    return {
        name: _attribute(name, attributes[name], depth)
        for name in sorted(attributes.keys() - _cached_properties(kind) - {*known})
    }


def _attribute(name: str, value: Any, depth: int) -> Any:
    if isinstance(value, FieldFile):  # Reading a file field replaces its name with this object.
        value = value.name
    elif name == "_prefetched_objects_cache":
        value = {relation: list(rows) for relation, rows in value.items()}
    try:
        return _serialize(value, True, depth)
    except _Unstable:
        try:
            return pickle.dumps(value)  # Equal objects may have different pickles, which only costs a miss.
        except Exception:
            raise UnknownState(name) from None


@functools.lru_cache(maxsize=1024)
def _cached_properties(kind: type) -> set[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return {name for name, it in members if isinstance(it, cached_property | functools.cached_property)}


def _name_of(kind: type) -> str:
    if (name := _class_names.get(kind)) is None:
        name = f"{kind.__module__}.{kind.__qualname__}"
        # The classes that one function makes share a name, but not their behaviour.
        name = _class_names.setdefault(kind, f"{name}#{secrets.token_hex(8)}" if "<locals>" in name else name)
    return name


def _is_stateless(value: Any, kind: Any) -> bool:
    """An instance of a plain Python class with no attributes is told apart by its class alone."""
    plain = all("__module__" in vars(base) and not vars(base).get("__slots__") for base in kind.__mro__[:-1])
    return plain and getattr(value, "__dict__", None) == {} and kind.__new__ is object.__new__
