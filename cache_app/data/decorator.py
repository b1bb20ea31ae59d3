"""`@cached`."""

import functools
import hashlib
import inspect
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, cast, overload

from asgiref.sync import iscoroutinefunction, markcoroutinefunction

from cache_app import events
from cache_app.config import CacheConfig
from cache_app.data.arguments import UnknownState, call_of, variant_of
from cache_app.data.cache import data_cache
from cache_app.data.keys import INTERNAL, MAX_TAG_LENGTH, checked_tags, filled, fitted_tags
from cache_app.data.locale import Locale
from cache_app.data.options import Options, rules_for
from seawall.signatures import signature

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
Owner = TypeVar("Owner")


class Cached(Generic[P, R]):
    """A cached function. It can also forget one call, or all of them."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None,
        ignore: Iterable[str],
        shared: bool,
        options: Options,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator cannot be cached. Return a list.")
        functools.update_wrapper(self, function)
        self._function = function
        self._signature = signature(function)
        parameters = self._signature.parameters.values()
        is_simple = all(it.kind is it.POSITIONAL_OR_KEYWORD for it in parameters)
        self._names = tuple(self._signature.parameters) if is_simple else None
        self._defaults = tuple(it.default for it in parameters if it.default is not it.empty)
        self._name = _fitted(f"function:{name or _name_of(function)}")
        self._tag = INTERNAL + self._name
        self._warned: set[str] = set()
        self._ignore = {ignore} if isinstance(ignore, str) else set(ignore)
        if unknown := self._ignore - self._signature.parameters.keys():
            raise TypeError(f"{function.__name__}() has no argument {min(unknown)!r} to ignore.")
        self._tags = checked_tags(options.pop("tags", ()))
        rules_for(options, CacheConfig())  # A mistake shows at import, not at the first miss.
        self._options: Any = {**options, "shared": shared}
        self._bound: tuple[Any, ...] = ()
        self._is_async = iscoroutinefunction(function)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        arguments = self._arguments(args, kwargs)
        load = functools.partial(self._function, *self._bound, *args, **kwargs)
        if self._is_async:
            return cast(R, self._awaited(arguments, load))
        return cast(R, self._read(data_cache.get_or_set, arguments, load))

    def key(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """The data cache's key for this call, in the active language and time zone."""
        return self._key(self._arguments(args, kwargs)) or self._unique_key()

    def invalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Forget this call's results, in every language and time zone."""
        data_cache.invalidate(self._call_tag(self._arguments(args, kwargs)))

    async def ainvalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        await data_cache.ainvalidate(self._call_tag(self._arguments(args, kwargs)))

    def invalidate_all(self) -> None:
        """Forget the results of all calls, on every instance."""
        data_cache.invalidate(self._tag)

    async def ainvalidate_all(self) -> None:
        await data_cache.ainvalidate(self._tag)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self: "Cached[Concatenate[Owner, Q], R]", instance: Owner, owner: type) -> "Cached[Q, R]": ...
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None or self._bound:
            return self
        bound = object.__new__(Cached)
        vars(bound).update(vars(self), _bound=(instance,), __wrapped__=self._function.__get__(instance))
        return bound

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        args = self._bound + args
        if self._names is not None and not kwargs:  # `bind` would take a third of the time of a hit.
            given = len(self._defaults) - (len(self._names) - len(args))
            if 0 <= given <= len(self._defaults):
                return dict(zip(self._names, args + self._defaults[given:], strict=True))
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    async def _awaited(self, arguments: dict[str, Any], load: Callable[[], Any]) -> Any:
        """The function runs in the language that is active when it is awaited, so the key is made then."""
        return await self._read(data_cache.aget_or_set, arguments, load)

    def _read(self, get_or_set: Any, arguments: dict[str, Any], load: Callable[[], Any]) -> Any:
        if key := self._key(arguments):
            return get_or_set(key, load, tags=self._tags_of(arguments), **self._options)
        return get_or_set(self._unique_key(), load, tags=self._tags_of(arguments), ttl=0)

    def _key(self, arguments: dict[str, Any]) -> str | None:
        """Return the cache key, or None if an argument has state that cannot be compared."""
        try:
            variant = variant_of(self._keyed(arguments))
        except UnknownState as unknown:
            if (attribute := str(unknown)) not in self._warned:
                self._warned.add(attribute)
                events.unknown_state(function=self._function.__qualname__, attribute=attribute)
            return None
        language, zone = Locale.current()
        return f"{self._name}:{_digest(f'{language!r} {zone!r} {variant}')}"

    def _unique_key(self) -> str:
        return f"{self._name}:{secrets.token_hex(16)}"

    def _tags_of(self, arguments: dict[str, Any]) -> Iterator[str]:
        """This is a generator so that a hit in memory, which needs no tags, does not make them."""
        yield self._tag
        yield self._call_tag(arguments)
        yield from fitted_tags(filled(tag, arguments) for tag in self._tags)

    def _call_tag(self, arguments: dict[str, Any]) -> str:
        """Return the tag that `invalidate()` uses. Equal arguments get the same one in any language."""
        return f"{INTERNAL}call:{_digest(self._name + call_of(self._keyed(arguments)))}"

    def _keyed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return (
            {name: it for name, it in arguments.items() if name not in self._ignore}
            if self._ignore
            else arguments
        )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _fitted(name: str) -> str:
    """Shorten the name to fit in a tag.

    A shortened name ends in a digest, or functions whose names start alike would share keys.
    """
    if len(name) < MAX_TAG_LENGTH:
        return name
    return f"{name[: MAX_TAG_LENGTH - 34]}#{_digest(name)}"


def _name_of(function: Any) -> str:
    name = f"{function.__module__}.{function.__qualname__}"
    inner = inspect.unwrap(function)
    captured = set(getattr(getattr(inner, "__code__", None), "co_freevars", ())) - {"__class__"}
    # Lambdas, and closures from one factory, share a name but not their results.
    return f"{secrets.token_hex(8)}:{name}" if captured or "<lambda>" in name else name


@overload
def cached(function: Callable[P, R], /) -> Cached[P, R]: ...
@overload
def cached(
    *, name: str | None = None, ignore: Iterable[str] = (), shared: bool = False, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Cached[P, R]]: ...
def cached(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    ignore: Iterable[str] = (),
    shared: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Cache a function or method, sync or async, by its arguments. A tag can name them: "price:{sku}"."""
    if function is not None and not callable(function):
        raise TypeError(f"@cached takes its options by name. Did you mean ttl={function!r}?")

    def decorate(function: Any) -> Any:
        return Cached(function, name, ignore, shared, options.copy())

    return decorate if function is None else decorate(function)
