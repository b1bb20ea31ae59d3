"""requests' header mapping, without the generic methods of `Mapping`, which are several times slower."""

from collections.abc import ItemsView, Iterable, Mapping
from typing import Any, Self

from requests.structures import CaseInsensitiveDict


class Headers(CaseInsensitiveDict[str]):
    _store: Any  # The parent's: a name in lower case gives the name as it was written, and the value.

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> Self:
        made = cls.__new__(cls)
        made._store = {name.lower(): (name, value) for name, value in headers.items()}
        return made

    @classmethod
    def merged(cls, raw: Iterable[tuple[bytes, bytes]]) -> Self:
        """Headers as requests keeps them: as Latin-1 text, with the values of one name joined."""
        made = cls.__new__(cls)
        store: dict[str, tuple[str, str]] = {}
        made._store = store
        for raw_name, raw_value in raw:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            earlier = store.get(lower := name.lower())
            store[lower] = name, f"{earlier[1]}, {value}" if earlier else value
        return made

    def __contains__(self, name: Any) -> bool:
        return name.lower() in self._store

    def get(self, name: str, default: Any = None) -> Any:
        found = self._store.get(name.lower())
        return default if found is None else found[1]

    def items(self) -> ItemsView[str, str]:
        return dict(self._store.values()).items()
