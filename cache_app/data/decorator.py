"""`@cached`."""

import functools
import hashlib
import inspect
import secrets
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, cast, overload

from asgiref.sync import iscoroutinefunction, markcoroutinefunction

from cache_app.data.arguments import serialize
from cache_app.data.cache import data_cache
from cache_app.data.keys import MAX_TAG_LENGTH, checked_tags, fitted_tags
from cache_app.data.options import Options, rules_for
from seawall.config.cache import CacheConfig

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
        self._signature = inspect.signature(function)
        self._name = _fitted(f"function:{name or _name_of(function)}")
        self._ignore = {ignore} if isinstance(ignore, str) else set(ignore)
        if unknown := self._ignore - self._signature.parameters.keys():
            raise TypeError(f"{function.__name__}() has no argument {min(unknown)!r} to ignore.")
        self._tags = checked_tags(options.pop("tags", ()))
        rules_for(options, CacheConfig())  # A mistake shows at import, not at the first miss.
        self._options: Any = {**options, "shared": shared}
        self._bound: tuple[Any, ...] = ()
        self._get_or_set: Any = data_cache.get_or_set
        if iscoroutinefunction(function):
            self._get_or_set = data_cache.aget_or_set
            markcoroutinefunction(self)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        arguments = self._arguments(args, kwargs)
        tags = [self._name, *fitted_tags(tag.format_map(arguments) for tag in self._tags)]
        load = functools.partial(self._function, *self._bound, *args, **kwargs)
        return cast(R, self._get_or_set(self._key(arguments), load, tags=tags, **self._options))

    def key(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """The data cache's key for this call."""
        return self._key(self._arguments(args, kwargs))

    def invalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Forget the result of this call."""
        data_cache.delete(self.key(*args, **kwargs))

    async def ainvalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        await data_cache.adelete(self.key(*args, **kwargs))

    def invalidate_all(self) -> None:
        """Forget the results of all calls, on every instance."""
        data_cache.invalidate(self._name)

    async def ainvalidate_all(self) -> None:
        await data_cache.ainvalidate(self._name)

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
        bound = self._signature.bind(*self._bound, *args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def _key(self, arguments: dict[str, Any]) -> str:
        serialized = serialize({name: value for name, value in arguments.items() if name not in self._ignore})
        return f"{self._name}:{hashlib.sha256(serialized.encode()).hexdigest()[:32]}"


def _fitted(name: str) -> str:
    """The name is also a tag. A long one ends in a digest, or functions that start alike would share keys."""
    if len(name) <= MAX_TAG_LENGTH:
        return name
    return f"{name[: MAX_TAG_LENGTH - 33]}#{hashlib.sha256(name.encode()).hexdigest()[:32]}"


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
