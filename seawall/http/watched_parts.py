"""Stand-ins for the parts of a request, which report the keys that are read from them.

Their own attributes are private, since a template would take `request.GET.note` for one.
"""

import sys
from collections.abc import Callable, Iterator, KeysView, Mapping
from typing import Any

from django.http import QueryDict
from django.http.request import HttpHeaders

Note = Callable[[str | None], None]  # It is given the key that is read, or None for all of them.

_READ_ONE = ("__getitem__", "__contains__", "get", "pop", "setdefault")
_READ_ALL = (
    *("__iter__", "__reversed__", "__len__", "__repr__", "__eq__", "__ne__", "__or__"),
    *("values", "items", "popitem", "copy"),
)


def _ignore(key: str | None) -> None:
    """Do nothing. This is the default `_note`, for an instance that the site's own code has created."""


def _reporting(base: type, one: tuple[str, ...], every: tuple[str, ...]) -> Any:
    """A subclass whose methods tell `self._note` of a read, and then do what the base class does."""

    def method(name: str) -> Any:
        inherited, reads_one = getattr(base, name), name in one

        def report(self: Any, *args: Any, **kwargs: Any) -> Any:
            key = (args[0] if args else kwargs.get("key")) if reads_one else None
            self._note(key if isinstance(key, str) else None)
            return inherited(self, *args, **kwargs)

        return report

    methods = {name: method(name) for name in (*one, *every)}
    return type(base.__name__, (base,), {"_note": staticmethod(_ignore), **methods})


class WatchedDict(_reporting(dict, _READ_ONE, _READ_ALL)):  # type: ignore[misc]
    _original: Mapping[str, Any] = {}

    @classmethod
    def copy_of(cls, values: Mapping[str, Any], note: Note) -> "WatchedDict":
        """Return a watched copy. A plain dict cannot be watched in place, since its class is fixed."""
        made = cls(dict.items(values) if isinstance(values, dict) else values)
        made._note, made._original = note, values
        return made

    def keys(self) -> KeysView[str]:
        return _Keys(self)

    def __reduce_ex__(self, _: Any) -> Any:
        return dict, (dict(self.items()),)


class WatchedMeta(WatchedDict):
    """A watched copy of `request.META`, which looks up late keys in the original.

    `inbound` adds keys to the original as the body arrives: its length, or a reason to refuse it.
    """

    def get(self, key: str, default: Any = None, /) -> Any:
        is_late = isinstance(key, str) and key.startswith(("CONTENT_LENGTH", "seawall."))
        if is_late and not dict.__contains__(self, key):
            return self._original.get(key, default)
        return super().get(key, default)

    def __missing__(self, key: str) -> Any:
        if key != "CONTENT_LENGTH":
            raise KeyError(key)
        return self._original[key]


class WatchedHeaders(HttpHeaders):
    _note: Note = staticmethod(_ignore)

    def __getitem__(self, key: str) -> str:
        self._note(HttpHeaders.to_wsgi_name(key))
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        self._note(None)
        return super().__iter__()

    def __repr__(self) -> str:
        self._note(None)
        return super().__repr__()

    def __reduce_ex__(self, _: Any) -> Any:
        return HttpHeaders, ({HttpHeaders.to_wsgi_name(name): value for name, value in self.items()},)


class WatchedQuery(_reporting(QueryDict, (*_READ_ONE, "getlist"), (*_READ_ALL, "lists"))):  # type: ignore[misc]
    """`dict(query)` and `**query` must give lists of values, as they do for any `QueryDict`.

    CPython normally copies the lists straight from a dict's storage. Because this class overrides `__iter__`,
    CPython instead lists `keys()` and looks each key up, which would give only its last value. No other code
    does both within one bytecode instruction, so `__getitem__` recognises a copy by that.
    """

    _listed_by: object = None

    def keys(self) -> KeysView[str]:
        return _QueryKeys(self)

    def __getitem__(self, key: str) -> Any:
        if self._listed_by is not None and self._listed_by == _calling_instruction():
            return dict.__getitem__(self, key)
        return super().__getitem__(key)

    def __copy__(self) -> Any:
        return _unwatched(super().__copy__())

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _unwatched(super().__deepcopy__(memo))

    def __reduce_ex__(self, _: Any) -> Any:
        return QueryDict, (None, True), self.__copy__().__getstate__() | {"_mutable": self._mutable}


class _Keys(KeysView[str]):
    """With this view, `key in part.keys()` reads one key only."""

    _mapping: Any

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    def __repr__(self) -> str:
        return f"dict_keys({list(self)!r})"


class _QueryKeys(_Keys):
    def __iter__(self) -> Iterator[str]:
        self._mapping._listed_by = None
        yield from self._mapping
        self._mapping._listed_by = _calling_instruction()


def _calling_instruction() -> object:
    frame = sys._getframe(2)
    return frame.f_code, frame.f_lasti


def _unwatched(copy: Any) -> Any:
    copy.__class__ = QueryDict  # Copying has already counted as a read of the whole query.
    return copy
