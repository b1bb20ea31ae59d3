"""A job's row as a `TaskResult`."""

import json
import re
from datetime import datetime
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.utils import timezone
from django.utils.module_loading import import_string

from jobs import errors
from jobs.django_tasks.library import InvalidTask, base, task_backends
from jobs.errors import JobError
from jobs.states import State

if TYPE_CHECKING:
    from jobs.models import Attempt, Job

SHARED_NAME = "django.task"

_STATUSES = {
    State.RUNNING.value: base.TaskResultStatus.RUNNING,
    State.SUCCEEDED.value: base.TaskResultStatus.SUCCESSFUL,
    State.FAILED.value: base.TaskResultStatus.FAILED,
    State.CANCELLED.value: base.TaskResultStatus.FAILED,
}


def declared_task(path: str) -> "base.Task[Any, Any]":
    try:
        # Importing a `__main__` would run a program, and a worker's own is another one anyway.
        task = None if "__main__" in path.split(".") else import_string(path)
    except ImportError as error:
        raise JobError(f"The task {path} cannot be imported: {error}") from error
    if not isinstance(task, base.Task):
        raise JobError(f"{path} is not a task. Put @task on a function of a module that workers can import.")
    return task


def just_enqueued(job: "Job", task: "base.Task[Any, Any]", args: Any, kwargs: Any) -> "base.TaskResult[Any]":
    return base.TaskResult(
        task=task,
        id=str(job.id),
        status=base.TaskResultStatus.READY,
        enqueued_at=job.created_at if isinstance(job.created_at, datetime) else timezone.now(),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def read(job_id: UUID) -> "base.TaskResult[Any]":
    """Raises JobError if there is no such job, or if this code does not have its task."""
    from jobs.models import Job  # Tasks can be declared before models can be imported.

    job = Job.objects.filter(id=job_id).first()
    if job is None:
        raise JobError(f"There is no job {job_id}.")
    stored = json.loads(job.arguments)["arguments"]
    task = _as_enqueued(declared_task(stored["task"] if job.name == SHARED_NAME else job.name), job, stored)
    running = job.state == State.RUNNING
    # An attempt may have ended since the row was read.
    ended = list(job.attempts.filter(number__lte=job.attempt - running))
    failures = [_error(attempt) for attempt in ended if attempt.error]
    if job.state == State.CANCELLED:
        cancelled = "seawall.errors.Cancelled"
        failures.append(base.TaskError(exception_class_path=cancelled, traceback=f"{cancelled}\n"))
    workers = [attempt.worker for attempt in ended] + [job.worker] * running
    result: base.TaskResult[Any] = base.TaskResult(
        task=task,
        id=str(job.id),
        status=_STATUSES.get(job.state, base.TaskResultStatus.READY),
        enqueued_at=job.created_at,
        started_at=ended[0].started_at if ended else job.started_at,
        last_attempted_at=job.started_at,
        finished_at=job.finished_at,
        args=stored.get("args") or [],
        kwargs=stored.get("kwargs") or {},
        backend=task.backend,
        errors=failures,
        worker_ids=[""] * (job.attempt - len(workers)) + workers,  # Its length is the number of attempts.
    )
    return with_value(result, job.result)


def with_value(result: "base.TaskResult[Any]", value: Any) -> "base.TaskResult[Any]":
    object.__setattr__(result, "_return_value", value)  # The API gives backends no other way.
    return result


def _as_enqueued(task: "base.Task[Any, Any]", job: "Job", stored: dict[str, Any]) -> "base.Task[Any, Any]":
    using = stored.get("using") or {}
    try:
        return task.using(
            backend=using.get("backend") if using.get("backend") in task_backends.settings else None,
            priority=using.get("priority"),
            queue_name=job.queue,
            run_after=using.get("run_after") and datetime.fromisoformat(using["run_after"]),
        )
    except InvalidTask:  # The settings have since dropped its queue, which is no reason not to run it.
        return task


def _error(attempt: "Attempt") -> "base.TaskError":
    """An attempt's error begins with the class, without the module if that is `builtins` or ours."""
    named = re.match(r"[\w.<>]+(?=:|\\n|$)", attempt.error)
    path = named[0] if named else "Exception"
    if "." not in path:
        path = f"{errors.__name__ if hasattr(errors, path) else 'builtins'}.{path}"
    return base.TaskError(exception_class_path=path, traceback=attempt.traceback or attempt.error)
