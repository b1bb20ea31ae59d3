"""A function's arguments as text that is the same in every process, and differs when they do.

A *call* is what `invalidate()` forgets. Equal dicts or numbers make the same call, and so do two copies of a
row. A *variant* of the call also has all else that the function could tell apart, such as a dict's order, a
row's fields, or whether a string is marked safe.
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
_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)
_class_names: WeakKeyDictionary[type, str] = WeakKeyDictionary()


class UnknownState(Exception):
    """An argument has an attribute that cannot be compared, so its call has no known variant."""


class _Unstable(Exception):
    pass


def call_of(arguments: Mapping[str, Any]) -> str:
    return _Serializer(exact=False).text(arguments)


def variant_of(arguments: Mapping[str, Any]) -> str:
    return _Serializer(exact=True).text(arguments)


class _Serializer:
    def __init__(self, exact: bool) -> None:
        self._exact = exact
        # Objects may refer to each other, so each is described once. Holding it keeps its id from reuse.
        self._seen: dict[tuple[int, bool], tuple[int, Any]] = {}

    def text(self, arguments: Mapping[str, Any]) -> str:
        serialized = {}
        for name, value in arguments.items():
            try:
                serialized[name] = self._serialize(value, 0)
            except _Unstable as error:
                raise Uncacheable(
                    f"The argument {name!r} has no stable key: {error}. Pass an id, give the class a "
                    f"__cache_key__() method, or use @cached(ignore=[{name!r}]) if the result is the same "
                    "anyway."
                ) from None
        return repr(serialized)

    def _serialize(self, value: Any, depth: int) -> Any:
        """Return the value as scalars and nested lists.

        Every list starts with the value's kind, so that [1], (1,) and {1} all differ.
        """
        if not self._exact:
            value = _plainest_equal(value)
        if type(value) in _SCALARS:
            return value
        if depth > MAX_DEPTH:
            raise _Unstable(f"it is nested more than {MAX_DEPTH} deep")
        if isinstance(value, LazyObject):  # Such as `request.user`.
            return self._serialize(value.__reduce__()[1][0], depth + 1)
        if isinstance(value, type):
            return ["class", _name_of(value)]

        def each(values: Iterable[Any]) -> list[Any]:
            return [self._serialize(item, depth + 1) for item in values]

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
            content, fields = [_name_of(value._meta.concrete_model or kind), *each([value.pk])], ["_state"]
            if self._exact:
                content += [value._state.db, self._related(value, depth + 1)]
        elif isinstance(value, bytes | bytearray):
            content = ["bytes", value.hex()]
        elif isinstance(value, list | tuple):
            content = [name, *each(value)]
        elif isinstance(value, set | frozenset):
            content = ["set", *sorted(each(value), key=repr)]
        elif isinstance(value, dict):  # `dict.__getitem__` also sees every value of a QueryDict.
            items = each((key, dict.__getitem__(value, key)) for key in value)
            content = ["dict", *(items if self._exact else sorted(items, key=repr))]
        elif dataclasses.is_dataclass(value):
            fields = [field.name for field in dataclasses.fields(value)]
            content = [name, *each(getattr(value, field) for field in fields)]
        elif _is_stateless(value, kind):
            content = [name]
        else:
            raise _Unstable(f"a {kind.__name__} is not known by its value")
        if not self._exact:
            return content
        if kind in _BUILT_IN:
            return [name, content]
        number, is_new = self._number(value, in_full=True)
        return [name, content, number, is_new and self._state_of(value, fields, depth + 1)]

    def _number(self, value: Any, in_full: bool) -> tuple[int, bool]:
        """The object's place among those that have been described, and whether it is new there."""
        count = len(self._seen)
        number, _ = self._seen.setdefault((id(value), in_full), (count, value))
        return number, number == count

    def _state_of(self, value: Any, known: list[str], depth: int) -> dict[str, Any]:
        """The object's other attributes, apart from those that it computes on first use."""
        attributes = {"default_factory": value.default_factory} if isinstance(value, defaultdict) else {}
        state: Any = object.__getstate__(value)  # The attributes, or those and the slots.
        for part in state if isinstance(state, tuple) else [state]:
            attributes.update(part or {})
        kind: type = type(value)
        # An annotation or a prefetch can fill a row's cached property with something else.
        computed = set() if isinstance(value, Model) else _cached_properties(kind)
        names = sorted(attributes.keys() - computed - {*known})
        return {name: self._attribute(name, attributes[name], depth) for name in names}

    def _related(self, row: Model, depth: int) -> dict[str, Any]:
        """Describe the related rows that Django has cached on `row`, such as an order's customer.

        Their own prefetched rows are left out, or a call for each of an order's lines would read them all.
        """
        if depth > MAX_DEPTH:
            raise UnknownState("_state")
        related: dict[str, Any] = {}
        for name, other in sorted(row._state.fields_cache.items()):
            if other is None:
                related[name] = None
                continue
            number, is_new = self._number(other, in_full=False)
            related[name] = [number]
            if is_new:
                loaded = [it.attname for it in other._meta.concrete_fields if it.attname in vars(other)]
                fields = {it: self._attribute(it, vars(other)[it], depth) for it in loaded}
                related[name] += [fields, self._related(other, depth + 1)]
        return related

    def _attribute(self, name: str, value: Any, depth: int) -> Any:
        if type(value) in _SCALARS:
            return value
        if isinstance(value, FieldFile):  # Reading a file field replaces its name with this object.
            value = value.name
        elif name == "_prefetched_objects_cache":
            value = {relation: list(rows) for relation, rows in value.items()}
        try:
            return self._serialize(value, depth)
        except _Unstable:
            try:
                return pickle.dumps(value)  # Equal objects may have different pickles, which costs a miss.
            except Exception:
                raise UnknownState(name) from None


def _plainest_equal(value: Any) -> Any:
    """One form for values that are equal, such as a choice and its text, or Decimal("10.00") and 10."""
    if isinstance(value, Enum) and isinstance(value, str | int):
        value = value.value
    if isinstance(value, bool | float) or (isinstance(value, Decimal) and value.is_finite()):
        # Rounding may merge two calls. `invalidate()` then forgets both, which is safe.
        number = float(value)
        return int(number) if number.is_integer() else number
    if isinstance(value, datetime.datetime) and value.utcoffset() is not None:
        return ("instant", value - _EPOCH)
    return value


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
