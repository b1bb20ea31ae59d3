"""The jobs that this process has declared. Storing and running a job need only what is here."""

import functools
from collections.abc import Callable
from typing import Any

from jobs.config import config
from jobs.definition.arguments import Arguments
from jobs.definition.options import Options
from jobs.schedules.timing import Timing


class JobDefinition:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        options: Options,
        atomic: bool,
        timeout: float | None,
        timing: Timing | None,
        aliases: tuple[str, ...] = (),
        retry_on: tuple[type[Exception], ...] = (Exception,),
    ) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]  # `JobFunction` is callable.
        self.function = function
        self.name = name
        self.names = (name, *aliases)
        self.options = options
        self.retry_on = retry_on
        self.atomic = atomic
        self.timing = timing
        self.arguments = Arguments(name, function)
        self.failure_hooks: list[Callable[..., object]] = []
        self._timeout = timeout

    @property
    def timeout(self) -> float:
        return self._timeout or config().jobs.timeout

    @property
    def hard_limit(self) -> float:
        """Seconds from its start until the process of a job that ignores its timeout is killed."""
        return self.timeout + config().jobs.kill_after


registry: dict[str, JobDefinition] = {}


def find(name: str) -> JobDefinition | None:
    """The job that has this name, or once had it."""
    return registry.get(name) or next((it for it in list(registry.values()) if name in it.names), None)


def known_names() -> list[str]:
    return [name for definition in list(registry.values()) for name in definition.names]
