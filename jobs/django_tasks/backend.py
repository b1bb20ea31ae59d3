import json
from typing import Any
from uuid import UUID

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

from jobs.definition.options import queue_name
from jobs.django_tasks import results, wrappers
from jobs.django_tasks.library import BaseTaskBackend, InvalidTask, base, exceptions, normalize_json, signals
from jobs.errors import JobError

# A task that was written for any backend does not expect to be repeated.
_OPTIONS = {"retries": 0, "retry_delay": None}


class Backend(BaseTaskBackend):
    """Stores each task as a job, in the caller's transaction."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._using: dict[str, Any] = _OPTIONS | {name.lower(): each for name, each in self.options.items()}
        try:
            if unknown := self._using.keys() - _OPTIONS.keys():
                raise JobError(f"there is no option `{min(unknown)}`; there are {' and '.join(_OPTIONS)}.")
            wrappers.for_any_task.using(**self._using)
            for queue in self.queues:
                queue_name(queue)
        except JobError as error:
            raise ImproperlyConfigured(f"TASKS[{alias!r}]: {error}") from None

    def validate_task(self, task: "base.Task[Any, Any]") -> None:
        super().validate_task(task)
        if _every_worker_imports(task.func.__module__):  # The decorator calls this, so it happens there too.
            wrappers.declare(task)

    def enqueue(self, task: "base.Task[Any, Any]", args: Any, kwargs: Any) -> "base.TaskResult[Any]":
        self.validate_task(task)
        try:
            declared = results.declared_task(task.module_path)
        except JobError as error:
            raise InvalidTask(str(error)) from None
        # With another backend in its decorator, workers have declared no job for it.
        own = wrappers.own(task) if isinstance(declared.get_backend(), Backend) else None
        call = {"args": normalize_json(args), "kwargs": normalize_json(kwargs)}
        using = {
            "backend": self.alias,
            "priority": int(task.priority),
            "run_after": task.run_after and task.run_after.isoformat(),
        }
        # Through JSON first, as in other backends, where a key that is a number arrives as text.
        stored = json.loads(json.dumps(call | {"using": using} | ({} if own else {"task": task.module_path})))
        enqueuer = (own or wrappers.for_any_task).using(
            queue=task.queue_name, priority=int(task.priority), run_at=task.run_after, **self._using
        )
        result = results.just_enqueued(enqueuer.enqueue(**stored), task, **call)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> "base.TaskResult[Any]":
        try:
            return results.read(UUID(str(result_id).strip()))
        except (ValueError, JobError):
            raise exceptions.TaskResultDoesNotExist(result_id) from None


def _every_worker_imports(module: str) -> bool:
    return apps.apps_ready and any(module == f"{app.name}.tasks" for app in apps.get_app_configs())
