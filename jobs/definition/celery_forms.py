"""Tells those who write a job as they would a Celery task what to write instead."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

from celery.schedules import crontab

from jobs.errors import JobError

F = TypeVar("F", bound=Callable[..., Any])

_RETRY_DELAY = "Write `retry_delay=`, the first pause. It doubles, with jitter, up to jobs.max_retry_delay."
_TIMEOUT = "Write `timeout=`."
_ALWAYS = "Leave it out: a job always runs again if its worker dies."
_INSTEAD = {
    "bind": "Drop it and the `self` parameter. Call `current_job()`, and raise `Retry` for `self.retry()`.",
    "max_retries": "Write `retries=`.",
    "retry_kwargs": "Write `retries=` and `retry_delay=`.",
    "autoretry_for": "Every exception is retried. To retry only some, write `retry_on=`.",
    "dont_autoretry_for": "List the exceptions to retry in `retry_on=`, or raise `Fail`.",
    "default_retry_delay": _RETRY_DELAY,
    "retry_backoff": _RETRY_DELAY,
    "retry_backoff_max": _RETRY_DELAY,
    "retry_jitter": _RETRY_DELAY,
    "time_limit": _TIMEOUT,
    "soft_time_limit": _TIMEOUT,
    "rate_limit": 'Write `rate=`, such as "100/m".',
    "acks_late": _ALWAYS,
    "reject_on_worker_lost": _ALWAYS,
    "ignore_result": "Leave it out, and return None.",
    "countdown": "Write `.using(delay=...)`.",
    "eta": "Write `.using(run_at=...)`.",
    "task_id": "To enqueue a job only once, write `.using(key=...)`.",
}


def refuse(options: Mapping[str, object]) -> None:
    """Raise a JobError that names our form of each of Celery's among `options`."""
    advice = [f"`{name}` is Celery's option. {_INSTEAD[name]}" for name in options if name in _INSTEAD]
    if any(isinstance(value, crontab) for value in options.values()):
        advice.append('For `crontab(minute=30, hour=7, day_of_week="mon")`, write `cron="30 7 * * mon"`.')
    if advice:
        job = f"{options['name']}: " if "name" in options else ""
        raise JobError(job + " ".join(advice))


def refusing(decorator: F) -> F:
    """Check before Python binds the arguments, which would complain only that one is unexpected."""

    @wraps(decorator)
    def checked(*args: Any, **options: Any) -> Any:
        refuse(options)
        if args or "name" not in options:
            raise JobError('A job needs a name, and takes keywords only: write @job(name="billing.sync").')
        return decorator(**options)

    return cast("F", checked)
