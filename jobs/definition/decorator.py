"""The `@job` decorator."""

import inspect
from collections.abc import Callable, Iterable
from datetime import date
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack, cast

from jobs.celery import task
from jobs.definition import celery_forms, key_templates
from jobs.definition.enqueuer import Enqueuer
from jobs.definition.options import (
    DEFAULT_QUEUE,
    TEMPLATES,
    Choices,
    Options,
    duration,
    exception_types,
    identifier,
)
from jobs.definition.registry import JobDefinition, find, registry
from jobs.errors import JobError
from jobs.schedules.timing import Timing
from seawall.config.values import DurationLike

if TYPE_CHECKING:
    from jobs.models import Job

P = ParamSpec("P")
R = TypeVar("R")


class JobFunction(JobDefinition, Generic[P, R]):
    """A function that can also be enqueued. Calling it runs it at once, as if it had no decorator."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast("R", self.function(*args, **kwargs))

    def __repr__(self) -> str:
        return f"<job {self.name}>"

    if not TYPE_CHECKING:  # A type checker would take it to mean that every attribute exists.

        def __getattr__(self, name):
            if name in ("delay", "delay_on_commit", "apply_async", "apply", "s", "si", "signature"):
                advice = "Use .enqueue(...), or .using(delay=60).enqueue(...)."
                raise AttributeError(
                    f"{self.name} is a job and not a Celery task, so it has no .{name}(). {advice}"
                )
            return object.__getattribute__(self, name)

    @property
    def _enqueuer(self) -> Enqueuer[P]:
        return Enqueuer(self, self.options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Job":
        """Store the job in the caller's transaction. It runs once that has committed."""
        return self._enqueuer.enqueue(*args, **kwargs)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Job":
        return await self._enqueuer.aenqueue(*args, **kwargs)

    def enqueue_many(self, calls: Iterable[Any], *, keys: Iterable[str] | None = None) -> list["Job"]:
        """Store all the jobs or none. A call is a tuple of arguments, a dict of keywords, or one argument.

        `keys` has an idempotency key for each call.
        """
        return self._enqueuer.enqueue_many(calls, keys=keys)

    async def aenqueue_many(self, calls: Iterable[Any], *, keys: Iterable[str] | None = None) -> list["Job"]:
        return await self._enqueuer.aenqueue_many(calls, keys=keys)

    def using(self, **choices: Unpack[Choices]) -> Enqueuer[P]:
        """Choose options for one enqueue. A second enqueue with the same `key` returns the first job."""
        return Enqueuer(self, self.options.changed(**choices))

    def on_failure(self, hook: Callable[P, object]) -> Callable[P, object]:
        """Call `hook` with the job's arguments, in the transaction that marks it failed or cancelled.

        If it raises, workers call it again until it succeeds.
        """
        self.failure_hooks.append(hook)
        return hook


@celery_forms.refusing
def job(
    *,
    name: str,
    aliases: Iterable[str] = (),
    retries: int = 10,
    retry_delay: DurationLike = 5,
    retry_on: type[Exception] | Iterable[type[Exception]] = Exception,
    atomic: bool = False,
    timeout: DurationLike | None = None,
    queue: str = DEFAULT_QUEUE,
    priority: str | int = "normal",
    concurrency: int | None = None,
    rate: str | None = None,
    limit_key: str | None = None,
    order_key: str | None = None,
    fair_key: str | None = None,
    debounce: DurationLike | None = None,
    max_debounce: DurationLike | None = None,
    debounce_key: str | None = None,
    expires: DurationLike | None = None,
    cron: str | None = None,
    every: DurationLike | None = None,
    timezone: str | None = None,
    misfire: str | int | None = None,
    overlap: str | None = None,
    exclude: Iterable[date | str] | None = None,
) -> Callable[[Callable[P, R]], JobFunction[P, R]]:
    """Declare a job. Stored jobs find their function by `name`, or by one of its former names, `aliases`.

    With `atomic`, the job's writes to the default database commit with its success mark and happen
    once. Every other effect happens at least once. `cron` or `every` also runs it on a schedule.
    """
    identifier("name", name, max_length=200)
    try:
        former = [aliases] if isinstance(aliases, str) else aliases
        other_names = tuple(identifier("aliases", alias, max_length=200) for alias in former)
        options = Options().changed(
            queue=queue,
            priority=priority,
            retries=retries,
            retry_delay=retry_delay,
            concurrency=concurrency,
            rate=rate,
            limit_key=limit_key,
            order_key=order_key,
            fair_key=fair_key,
            debounce=debounce,
            max_debounce=max_debounce,
            debounce_key=debounce_key,
            expires=None if expires is None else duration("expires", expires),
        )
        retried = exception_types("retry_on", retry_on)
        limit = None if timeout is None else duration("timeout", timeout, minimum=0.001)
        timing = Timing.declared(
            cron=cron, every=every, timezone=timezone, misfire=misfire, overlap=overlap, exclude=exclude
        )
    except JobError as error:
        raise JobError(f"{name}: {error}") from None

    def declare(function: Callable[P, R]) -> JobFunction[P, R]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise JobError(f"{name}: a job cannot be a generator, because nothing would iterate it.")
        definition = JobFunction[P, R](function, name, options, atomic, limit, timing, other_names, retried)
        try:
            for option in TEMPLATES:
                key_templates.check(option, getattr(options, option), definition.arguments.parameters)
        except JobError as error:
            raise JobError(f"{name}: {error}") from None
        if timing and (required := definition.arguments.required):
            raise JobError(f"{name}: a schedule passes no arguments, so give `{required[0]}` a default.")
        for each in definition.names:
            if (other := find(each)) and (taken := _origin(other.function)) != _origin(function):
                raise JobError(f"{each}: both {taken} and {_origin(function)} have this name.")
        registry[name] = definition
        for each in definition.names:
            task.register(each)
        return definition

    return declare


def _origin(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"
