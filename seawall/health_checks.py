"""The registry of health checks, which any app may add to without importing `health`."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from seawall.config.values import DurationLike, seconds
from seawall.errors import ConfigError, SeawallError

Target = TypeVar("Target")

PROBES = ("live", "ready", "startup")


class CheckFailed(SeawallError):
    """Raise it in a check to have its message shown as it is, without the name of an exception."""


@dataclass(frozen=True)
class Check:
    name: str
    target: Any  # A function, or one of django-health-check's classes or an instance of one.
    tags: frozenset[str]
    timeout: float | None
    critical: bool
    instant: bool = False
    good_for: float = 0


registered: dict[str, Check] = {}


def check(
    name: str,
    *,
    tags: Iterable[str] = ("ready",),
    timeout: DurationLike | None = None,
    critical: bool = True,
    instant: bool = False,
    good_for: DurationLike = 0,
) -> Callable[[Target], Target]:
    """Declare a function that raises when something is unhealthy, or a django-health-check class.

    It runs for each probe that `tags` names. Its failure makes the probe Unhealthy, or only Degraded
    with `critical=False`. So does taking longer than `timeout`, by default `health.timeout`.
    Once it has passed, probes skip it for `good_for`.

    An `instant` check is a plain function that only reads this process's memory. Each probe calls it
    afresh, on the server's event loop, so it must never block.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ConfigError('A health check needs a name of letters, digits, - and _, as in @check("search").')
    limit = None if timeout is None else seconds(timeout)
    if limit == 0:
        raise ConfigError(f"The timeout of the health check {name} must be more than zero.")
    labels = frozenset(tag.strip().lower() for tag in ([tags] if isinstance(tags, str) else tags))

    def declare(target: Target) -> Target:
        if not (callable(target) or hasattr(target, "run")):
            raise ConfigError(f"The health check {name} must be a function or a django-health-check class.")
        if instant and (not inspect.isfunction(target) or inspect.iscoroutinefunction(target)):
            raise ConfigError(f"The health check {name} is instant, so it must be a plain function.")
        if name in registered and _origin(registered[name].target) != _origin(target):
            raise ConfigError(
                f"Two health checks are named {name}: {_origin(registered[name].target)} and "
                f"{_origin(target)}. Rename one."
            )
        registered[name] = Check(name, target, labels, limit, critical, instant, seconds(good_for))
        return target

    return declare


def _origin(target: Any) -> str:
    """A name that survives a module reload, so that a reload is not reported as a duplicate."""
    return f"{target.__module__}.{target.__qualname__}" if hasattr(target, "__qualname__") else repr(target)
