"""Stand-ins for the parts of a request, which report what other code reads from them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from django.http.request import HttpHeaders


class Watched(dict[str, Any]):
    """A dict that reports which keys are read, and reports None when all of them are."""

    def __init__(self, values: Mapping[str, Any], note: Callable[[str | None], None]) -> None:
        super().__init__(dict.items(values) if isinstance(values, dict) else values)
        self._note, self._original = note, values
        self._outer = values._note if isinstance(values, Watched) else None

    def _read(self, key: object) -> None:
        for note in filter(None, (self._note, self._outer)):
            note(key if isinstance(key, str) else None)

    def get(self, key: str, default: Any = None, /) -> Any:
        """The original may work a missing value out, as the server entry's `META` does a body's length."""
        self._read(key)
        return super().get(key, default) if key != "CONTENT_LENGTH" else self._original.get(key, default)

    def _reading_one(name: Any) -> Any:
        def method(self: "Watched", key: object, *args: Any) -> Any:
            self._read(key)
            return getattr(dict, name)(self, key, *args)

        return method

    def _reading_all(name: Any) -> Any:
        def method(self: "Watched", *args: Any) -> Any:
            self._read(None)
            return getattr(dict, name)(self, *args)

        return method

    __getitem__, __contains__ = map(_reading_one, ("__getitem__", "__contains__"))
    pop, setdefault = map(_reading_one, ("pop", "setdefault"))
    __iter__, __len__, __repr__ = map(_reading_all, ("__iter__", "__len__", "__repr__"))
    keys, values, items, copy = map(_reading_all, ("keys", "values", "items", "copy"))


class WatchedHeaders(HttpHeaders):
    def __init__(self, meta: dict[str, Any], note: Callable[[str | None], None]) -> None:
        super().__init__(dict(dict.items(meta)))
        self._note = note

    def __getitem__(self, key: str) -> str:
        self._note(HttpHeaders.to_wsgi_name(key))
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        self._note(None)
        return super().__iter__()

    def __repr__(self) -> str:
        self._note(None)
        return super().__repr__()
