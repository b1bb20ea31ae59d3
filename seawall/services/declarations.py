"""The `@warm_up` and `@service` decorators, and what they have declared in this process."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, overload

from seawall.config.values import DurationLike, seconds
from seawall.errors import ConfigError
from seawall.services.channel import Channel
from seawall.signatures import signature

F = TypeVar("F", bound=Callable[..., Any])

MIN_STALL = 30.0


@dataclass(frozen=True)
class WarmUp:
    name: str
    function: Callable[[], Any]
    timeout: float
    required: bool


@dataclass(frozen=True)
class Service:
    name: str
    function: Callable[..., Any]
    every: float | None
    channel: Channel[Any] | None
    batch: int | None
    singleton: bool
    restart: bool
    timeout: float | None
    stalled_after: float

    @property
    def is_loop(self) -> bool:
        return self.every is None and self.channel is None


# Both are in the order of declaration.
warm_ups: list[WarmUp] = []
services: dict[str, Service] = {}


@overload
def warm_up(function: F, /) -> F: ...
@overload
def warm_up(*, timeout: DurationLike = 60, required: bool = True) -> Callable[[F], F]: ...
def warm_up(
    function: F | None = None, /, *, timeout: DurationLike = 60, required: bool = True
) -> F | Callable[[F], F]:
    """Run the function as a process starts, before it is ready and before its services.

    One that fails or outlasts `timeout` is tried again until it passes, unless `required` is False.
    """

    def declare(function: F) -> F:
        name = _origin(function)
        _check_call(name, function, arguments=0)
        warm_ups.append(WarmUp(name, function, _duration(name, "timeout", timeout), required))
        return function

    return declare if function is None else declare(function)


def service(
    *,
    name: str,
    every: DurationLike | None = None,
    channel: Channel[Any] | None = None,
    batch: int | None = None,
    singleton: bool = False,
    restart: bool = False,
    timeout: DurationLike | None = None,
    stalled_after: DurationLike | None = None,
) -> Callable[[F], F]:
    """Run the function in the background of each process, or of one process with `singleton`.

    It is a tick that is called `every` so often, or for each item (or `batch` of items) of `channel`.
    With neither it is a loop that runs until it is cancelled. A loop that ends stops its process, or
    starts again with `restart`.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise ConfigError(
            "A service needs a name of up to 100 letters, digits, dots, - and _, "
            'as in @service(name="shop.reminders").'
        )
    is_loop = every is None and channel is None
    mistakes = {
        "`channel` must be a Channel": channel is not None and not isinstance(channel, Channel),
        "give `every` or `channel`, not both": every is not None and channel is not None,
        "each process has its own channel, so its reader is no `singleton`": singleton
        and channel is not None,
        "`batch` needs a `channel`": batch is not None and channel is None,
        "`batch` must be a whole number from 1 up": batch is not None
        and (type(batch) is not int or batch < 1),
        "`timeout` is for ticks; in a loop, use cancellation.after": is_loop and timeout is not None,
        "`stalled_after` is for ticks; give `every` or `channel`": is_loop and stalled_after is not None,
    }
    for mistake, made in mistakes.items():
        if made:
            raise ConfigError(f"{name}: {mistake}.")
    period = None if every is None else _duration(name, "every", every)
    limit = None if timeout is None else _duration(name, "timeout", timeout)
    if stalled_after is None:
        stalled_after = max(MIN_STALL, 3 * (period or 0), (period or 0) + (limit or 0))
    else:
        stalled_after = _duration(name, "stalled_after", stalled_after)
    if period is not None and stalled_after <= period:
        raise ConfigError(f"{name}: `stalled_after` must be longer than `every`.")

    def declare(function: F) -> F:
        _check_call(name, function, arguments=0 if channel is None else 1)
        for other in services.values():
            if other.name == name and _origin(other.function) != _origin(function):
                raise ConfigError(
                    f"{name}: both {_origin(other.function)} and {_origin(function)} have this name."
                )
            if other.name != name and channel is not None and other.channel is channel:
                raise ConfigError(f"{name}: {other.name} reads this channel already. Give each its own.")
        services[name] = Service(
            name, function, period, channel, batch, singleton, restart, limit, stalled_after
        )
        return function

    return declare


def _duration(name: str, option: str, value: object) -> float:
    try:
        length = seconds(value)
    except ValueError as error:
        raise ConfigError(f"{name}: `{option}`: {error}.") from None
    if not length:
        raise ConfigError(f"{name}: `{option}` must be more than zero.")
    return length


def _check_call(name: str, function: Callable[..., Any], arguments: int) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"{name} cannot be a generator, because nothing would iterate it.")
    try:
        signature(function).bind(*[None] * arguments)
    except TypeError:
        takes = "one argument, for what comes from its channel" if arguments else "no arguments"
        raise ConfigError(f"{name} must be a function that takes {takes}.") from None


def _origin(function: object) -> str:
    """A name that survives a module reload, so that a reload is not reported as a duplicate."""
    named: Any = function.func if isinstance(function, partial) else function  # Arguments may be secrets.
    return f"{named.__module__}.{named.__qualname__}" if hasattr(named, "__qualname__") else repr(named)
