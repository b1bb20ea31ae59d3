from typing import Any

from jobs.definition.decorator import JobFunction
from jobs.models import Job
from jobs.states import PENDING
from seawall.signatures import signature

_MAX_SHOWN = 10


def enqueued(job: JobFunction[..., Any], /, *args: Any, **kwargs: Any) -> list[Job]:
    """The calls of `job` that have yet to run, oldest first. Arguments that are left out match any value."""
    # A misspelt name raises here. Otherwise `assert_not_enqueued` could never fail.
    wanted = signature(job.function).bind_partial(*args, **kwargs).arguments
    rows = Job.objects.filter(name__in=job.names, state__in=PENDING).order_by("id")
    return [row for row in rows if _has(_arguments(job, row), wanted)]


def assert_enqueued(job: JobFunction[..., Any], /, *args: Any, **kwargs: Any) -> Job:
    """Assert that exactly one such call has yet to run, and return its row."""
    __tracebackhide__ = True
    found = enqueued(job, *args, **kwargs)
    if len(found) != 1:
        raise AssertionError(f"Expected one {_call(job, args, kwargs)}, and found {len(found)}.{_all(job)}")
    return found[0]


def assert_not_enqueued(job: JobFunction[..., Any], /, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    if found := enqueued(job, *args, **kwargs):
        raise AssertionError(f"Expected no {_call(job, args, kwargs)}, and found {len(found)}.{_all(job)}")


def _arguments(job: JobFunction[..., Any], row: Job) -> dict[str, Any]:
    return job.arguments.decode(row.arguments).arguments


def _has(stored: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(value == stored[name] for name, value in wanted.items())


def _call(job: JobFunction[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return f"{job.name}({', '.join([*map(repr, args), *(f'{name}={it!r}' for name, it in kwargs.items())])})"


def _all(job: JobFunction[..., Any]) -> str:
    calls = [_call(job, (), _arguments(job, row)) for row in enqueued(job)[:_MAX_SHOWN]]
    return "\n  ".join([" Enqueued:", *calls]) if calls else " No call of it is enqueued."
