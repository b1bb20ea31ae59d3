"""The site's views and the layers on them, for system checks and audits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.urls import URLResolver, get_resolver

from seawall.http.layers import Layer, init_kwargs, layers_of, view_class


@dataclass(frozen=True)
class Route:
    pattern: str
    callback: Any

    @property
    def name(self) -> str:
        named = view_class(self.callback) or self.callback
        return f"{named.__module__}.{getattr(named, '__name__', type(named).__name__)}"

    def handlers(self) -> dict[str, list[Any]]:
        """Map each HTTP method to the callables that a request passes through, outermost first.

        A function view has the single key "*".
        """
        cls = view_class(self.callback)
        if cls is None:
            return {"*": [self.callback]}
        names = getattr(self.callback, "actions", None) or {
            name: name for name in cls.http_method_names if name != "options" and hasattr(cls, name)
        }
        return {
            method.upper(): [self.callback, cls, cls.dispatch, *_unwrapped(getattr(cls, name))]
            for method, name in names.items()
        }

    def layers(self) -> dict[str, list[Layer]]:
        return {
            method: list(dict.fromkeys(layer for part in parts for layer in layers_of(part)))
            for method, parts in self.handlers().items()
        }

    def instance(self) -> Any:
        """An instance of its class as a GET would make it, or None for a function."""
        cls = view_class(self.callback)
        if cls is None:
            return None
        view = cls(**init_kwargs(self.callback))
        view.action = (getattr(self.callback, "actions", None) or {}).get("get")
        return view


def routes() -> Iterator[Route]:
    if getattr(settings, "ROOT_URLCONF", None):
        yield from _walk("/", get_resolver().url_patterns)


def _walk(prefix: str, patterns: Iterable[Any]) -> Iterator[Route]:
    for pattern in patterns:
        path = prefix + str(pattern.pattern).removeprefix("^").removesuffix("$")
        if isinstance(pattern, URLResolver):
            yield from _walk(path, pattern.url_patterns)
        else:
            yield Route(path, pattern.callback)


def _unwrapped(handler: Any) -> list[Any]:
    """Return the handler and the functions in its closure.

    @api_view keeps the user's function only there, and so does method_decorator with its decorators.
    """
    found = [handler]
    for cell in getattr(handler, "__closure__", None) or ():
        try:
            held = cell.cell_contents
        except ValueError:  # The cell is empty.
            continue
        found += [it for it in (held if isinstance(held, list | tuple) else [held]) if callable(it)]
    return [it for it in found if not isinstance(it, type)]
