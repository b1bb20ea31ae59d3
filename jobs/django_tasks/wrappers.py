"""The jobs that wrap the tasks of Django's Tasks API.

A task in an app's `tasks.py` gets a job with its own name. Workers do not import other modules at startup and
would never know such a name, so tasks declared elsewhere share one job that imports them.
"""

import inspect
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.db import transaction
from django.utils import timezone

from jobs import Fail, JobError, JobFunction, current_job, job
from jobs.django_tasks import results
from jobs.django_tasks.library import base, normalize_json, signals
from jobs.execution import function_calls, open_transactions
from jobs.storage import stored_values

_own: dict[str, JobFunction[..., Any]] = {}


def declare(task: "base.Task[Any, Any]") -> None:
    if task.module_path not in _own:
        with suppress(JobError):  # Python allows names that jobs do not. Such a task shares a job.
            _own[task.module_path] = _wrapper(task.module_path, _run_own, task.queue_name)


def own(task: "base.Task[Any, Any]") -> JobFunction[..., Any] | None:
    return _own.get(task.module_path)


def _run_own(
    args: list[Any] | None = None, kwargs: dict[str, Any] | None = None, using: dict[str, Any] | None = None
) -> Any:
    return _run()


def _run_any(
    task: str,
    args: list[Any] | None = None,
    kwargs: dict[str, Any] | None = None,
    using: dict[str, Any] | None = None,
) -> Any:
    return _run()


def _run() -> Any:
    """The arguments come from the row, with the rest of the result that signals and the context need."""
    try:
        result = results.read(current_job().id)
    except JobError as error:
        raise Fail(str(error)) from error
    task, sender = result.task, type(result.task.get_backend())
    signals.task_started.send_robust(sender, task_result=result)
    context = [base.TaskContext(task_result=result)] if task.takes_context else []
    # `task.call` would await a coroutine where the cancellation cannot reach it.
    function = task.func if inspect.iscoroutinefunction(task.func) else task.call
    with open_transactions.TransactionGuard():  # Or `task_finished` could report lost writes as a success.
        returned = function_calls.call(function, *context, *result.args, **result.kwargs)
    try:
        value = normalize_json(returned)
        stored_values.encode(value)  # A job would drop it, and the caller would take None for the value.
    except (TypeError, ValueError, RecursionError) as error:
        raise Fail(f"The task ran, but what it returned cannot be stored: {error}") from error
    finished = replace(result, status=base.TaskResultStatus.SUCCESSFUL, finished_at=timezone.now())
    signals.task_finished.send_robust(sender, task_result=results.with_value(finished, value))
    return value


def _announce_failure(*_: Any, **__: Any) -> None:
    """As a failure hook, this also runs for a crash or a cancel, and not while retries are left."""
    with suppress(JobError):  # Without its task there is no result to announce.
        result = results.read(current_job().id)
        sender = type(result.task.get_backend())
        transaction.on_commit(lambda: signals.task_finished.send_robust(sender, task_result=result))


def _wrapper(name: str, function: Any, queue: str) -> JobFunction[..., Any]:
    wrapper: JobFunction[..., Any] = job(name=name, retries=0, queue=queue)(function)
    wrapper.on_failure(_announce_failure)
    return wrapper


for_any_task = _wrapper(results.SHARED_NAME, _run_any, "default")
