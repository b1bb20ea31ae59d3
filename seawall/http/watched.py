"""Stand-ins for the parts of a request, which report the keys that are read from them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from django.http import QueryDict
from django.http.request import HttpHeaders

Note = Callable[[str | None], None]  # It is given the key that is read, or None for all of them.

_READ_ONE = ("__getitem__", "__contains__", "get", "pop", "setdefault")
_READ_ALL = ("__iter__", "__len__", "__repr__", "__eq__", "keys", "values", "items", "copy")


def _reporting(base: type, one: tuple[str, ...], every: tuple[str, ...]) -> Any:
    """A subclass whose methods tell `self.note` of a read, and then do what the base class does."""

    def method(name: str) -> Any:
        inherited, reads_one = getattr(base, name), name in one

        def report(self: Any, *args: Any, **kwargs: Any) -> Any:
            key = (args[0] if args else kwargs.get("key")) if reads_one else None
            self.note(key if isinstance(key, str) else None)
            return inherited(self, *args, **kwargs)

        return report

    return type(base.__name__, (base,), {name: method(name) for name in (*one, *every)})


class WatchedDict(_reporting(dict, _READ_ONE, _READ_ALL)):  # type: ignore[misc]
    """A copy of a dict, since a plain dict cannot be given another class."""

    def __init__(self, values: Mapping[str, Any], note: Note) -> None:
        super().__init__(dict.items(values) if isinstance(values, dict) else values)
        self.note, self.original = note, values

    def __reduce_ex__(self, _: Any) -> Any:
        return dict, (dict(self.items()),)


class WatchedMeta(WatchedDict):
    """The server entry adds to the original as the body arrives: its length, or a reason to refuse it."""

    def get(self, key: str, default: Any = None, /) -> Any:
        if key.startswith(("CONTENT_LENGTH", "seawall.")) and not dict.__contains__(self, key):
            return self.original.get(key, default)
        return super().get(key, default)

    def __missing__(self, key: str) -> Any:
        if key != "CONTENT_LENGTH":
            raise KeyError(key)
        return self.original[key]


class WatchedHeaders(HttpHeaders):
    def __init__(self, meta: dict[str, Any], note: Note) -> None:
        super().__init__(dict(dict.items(meta)))
        self.note = note

    def __getitem__(self, key: str) -> str:
        self.note(HttpHeaders.to_wsgi_name(key))
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        self.note(None)
        return super().__iter__()

    def __repr__(self) -> str:
        self.note(None)
        return super().__repr__()

    def __reduce_ex__(self, _: Any) -> Any:
        return HttpHeaders, ({HttpHeaders.to_wsgi_name(name): value for name, value in self.items()},)


class WatchedQuery(_reporting(QueryDict, (*_READ_ONE, "getlist"), (*_READ_ALL, "lists"))):  # type: ignore[misc]
    note: Note = staticmethod(lambda _: None)  # For copies, which have read all of the original.

    def __reduce_ex__(self, _: Any) -> Any:
        return QueryDict, (self.urlencode(),)
