"""The choices made for one enqueue, and the checks on what `@job` and `using` are given."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Protocol, Self, TypeAlias, TypedDict, Unpack
from uuid import UUID

from django.utils import timezone

from jobs.definition import celery_forms
from jobs.errors import JobError
from jobs.states import Priority
from seawall.config.values import MAX_DURATION, DurationLike, seconds, seconds_left
from seawall.limits.rates import Rate

DEFAULT_QUEUE = "default"
MAX_COUNT = 1_000_000
MAX_KEY_LENGTH = 255
MAX_IN_BULK = 100_000
TEMPLATES = ("limit_key", "order_key", "fair_key", "debounce_key")

# Why `debounce` cannot go with each of these.
_NOT_WITH_DEBOUNCE = {
    "key": "a key drops later enqueues, and a debounce keeps the last",
    "order_key": "replacing a waiting job's arguments would change the order",
    **dict.fromkeys(("delay", "run_at"), "each enqueue sets the time anew"),
    **dict.fromkeys(("after", "after_ended"), "a later enqueue would not wait for those jobs"),
}


class HasId(Protocol):
    """The row that `enqueue` returns. The models import this module, so it cannot import `Job`."""

    id: Any


Parents: TypeAlias = HasId | UUID | str | Iterable[HasId | UUID | str]


class Choices(TypedDict, total=False):
    """What `using` takes. None leaves an option as the job declares it."""

    key: str | None
    delay: DurationLike | None
    run_at: datetime | None
    queue: str | None
    priority: str | int | None
    retries: int | None
    retry_delay: DurationLike | None
    concurrency: int | None
    rate: str | None
    limit_key: str | None
    order_key: str | None
    fair_key: str | None
    debounce: DurationLike | None
    max_debounce: DurationLike | None
    debounce_key: str | None
    expires: DurationLike | datetime | None
    after: Parents | None
    after_ended: Parents | None


@dataclass(frozen=True)
class Options:
    queue: str = DEFAULT_QUEUE
    priority: Priority = Priority.NORMAL
    retries: int = 0
    retry_delay: float = 0
    key: str = ""
    delay: float = 0
    run_at: datetime | None = None
    concurrency: int | None = None
    rate: Rate | None = None
    limit_key: str = ""  # These four are templates.
    order_key: str = ""
    fair_key: str = ""
    debounce_key: str = ""
    debounce: float | None = None
    max_debounce: float | None = None
    expires: float | datetime | None = None
    after: frozenset[UUID] = frozenset()
    after_ended: frozenset[UUID] = frozenset()

    @property
    def limited(self) -> bool:
        return self.concurrency is not None or self.rate is not None

    def changed(self, **choices: Unpack[Choices]) -> Self:
        if unknown := choices.keys() - _PARSERS.keys():
            celery_forms.refuse(dict.fromkeys(unknown))
            raise JobError(f"`{min(unknown):.60}` is not an option; they are {', '.join(_PARSERS)}.")
        given = {name: value for name, value in choices.items() if value is not None}
        if {"delay", "run_at"} <= given.keys():
            raise JobError("Give `delay` or `run_at`, not both.")
        options = replace(self, **{name: _PARSERS[name](name, value) for name, value in given.items()})
        options._check()
        return options

    def expiry(self, due: Any) -> Any:
        """When a job expires that is due at `due`, which is a time or an expression for one."""
        return (
            due + timedelta(seconds=self.expires) if isinstance(self.expires, float | int) else self.expires
        )

    def _check(self) -> None:
        if self.limit_key and not self.limited:
            raise JobError("`limit_key` is for `concurrency` or `rate`; it changes nothing without one.")
        if isinstance(self.expires, datetime) and self.run_at and self.expires <= self.run_at:
            raise JobError("`expires` is not after `run_at`, so the job would never run.")
        if self.debounce is None:
            if self.debounce_key or self.max_debounce is not None:
                raise JobError("`debounce_key` and `max_debounce` change nothing without `debounce`.")
            return
        if self.max_debounce is not None and self.max_debounce < self.debounce:
            raise JobError("`max_debounce` must be at least as long as `debounce`.")
        for option, why in _NOT_WITH_DEBOUNCE.items():
            if getattr(self, option):
                raise JobError(f"`debounce` cannot go with `{option}`: {why}.")


def duration(option: str, value: DurationLike, *, minimum: float = 0) -> float:
    try:
        length = seconds(value)
    except ValueError as error:
        raise JobError(f"`{option}`: {error}.") from None
    if length < minimum:
        raise JobError(f"`{option}` must be at least {minimum:g} s.")
    return length


def identifier(option: str, value: object, max_length: int) -> str:
    if not (
        isinstance(value, str) and len(value) <= max_length and re.fullmatch(r"\w[\w.:-]*", value, re.ASCII)
    ):
        raise JobError(f"`{option}` is {value!r:.60}; use up to {max_length} letters, digits and . : _ -")
    return value


def queue_name(value: object) -> str:
    return identifier("queue", value, max_length=64)


def exception_types(option: str, value: Any) -> tuple[type[Exception], ...]:
    kinds = tuple(value) if isinstance(value, tuple | list | set | frozenset) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise JobError(f"`{option}` takes an exception class, or a tuple of them, and not {value!r:.60}.")
    return kinds


def _delay(option: str, value: object) -> float:
    try:
        return seconds_left(value)
    except ValueError as error:
        raise JobError(f"`{option}`: {error}.") from None


def key_text(option: str, key: object) -> str:
    if not (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH and key.isprintable()):
        raise JobError(f"`{option}` must be text of 1 to {MAX_KEY_LENGTH} printable characters.")
    return key


def _count(option: str, count: object, minimum: int) -> int:
    if isinstance(count, bool) or not isinstance(count, int) or not minimum <= count <= MAX_COUNT:
        raise JobError(f"`{option}` must be a whole number from {minimum} to {MAX_COUNT}.")
    return count


def _moment(option: str, run_at: object) -> datetime:
    if not isinstance(run_at, datetime) or timezone.is_naive(run_at):
        raise JobError(
            f"`{option}` must be a datetime with a time zone, such as django.utils.timezone.now()."
        )
    if abs((run_at - timezone.now()).total_seconds()) > MAX_DURATION:
        raise JobError(f"`{option}` must be within ten years of now.")
    return run_at


def _expires(option: str, value: Any) -> float | datetime:
    return _moment(option, value) if isinstance(value, datetime) else duration(option, value, minimum=0.001)


def _priority(option: str, value: object) -> Priority:
    if isinstance(value, Priority):
        return value
    if isinstance(value, str) and (name := value.strip().upper()) in Priority.names:
        return Priority[name]
    if isinstance(value, int) and not isinstance(value, bool):  # On the scale of Django's Tasks API.
        return Priority.URGENT if value >= 50 else Priority((value > 0) - (value < 0))
    raise JobError(f'`priority` is {value!r:.60}; write "low", "normal", "high" or "urgent".')


def _rate(option: str, value: object) -> Rate:
    try:
        return Rate.read(value)
    except ValueError as error:
        raise JobError(f"`{option}`: {error}.") from None


def _parents(option: str, value: Any) -> frozenset[UUID]:
    ids: set[UUID] = set()
    for count, parent in enumerate(
        value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    ):
        if count == MAX_IN_BULK:
            raise JobError(f"`{option}` takes at most {MAX_IN_BULK} jobs.")
        with suppress(ValueError):
            ids.add(UUID(str(getattr(parent, "id", parent)).strip()))
            continue
        raise JobError(f"`{option}` takes what `enqueue` returned, or its id, and not {parent!r:.60}.")
    return frozenset(ids)


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "key": key_text,
    "delay": _delay,
    "run_at": _moment,
    "queue": lambda _, value: queue_name(value),
    "priority": _priority,
    "retries": partial(_count, minimum=0),
    "retry_delay": duration,
    "concurrency": partial(_count, minimum=1),
    "rate": _rate,
    **dict.fromkeys(TEMPLATES, key_text),
    "debounce": duration,
    "max_debounce": duration,
    "expires": _expires,
    "after": _parents,
    "after_ended": _parents,
}
