"""Seawall's Celery tasks: one that drains a queue, and one for each job, under which its attempts run."""

from typing import Any

from celery import shared_task

from jobs import errors
from jobs.celery.messages import DRAIN, task_name

_DRAIN_OPTIONS: dict[str, Any] = {
    "bind": True,
    "ignore_result": True,
    "send_events": False,
    # This keeps a busy worker from reserving a message that an idle one could run. The row gives durability.
    "acks_late": True,
    "acks_on_failure_or_timeout": True,
    "reject_on_worker_lost": False,
    "Request": "jobs.celery.request:JobRequest",
}


def register(job_name: str) -> None:
    # A job chose to raise these, so Celery logs no traceback.
    shared_task(name=task_name(job_name), throws=(errors.Fail, errors.Retry), bind=True, ignore_result=True)(
        _run_job
    )


# These two import late, because jobs can be declared before models can be imported.


def _run_job(task: Any, /, **_: Any) -> str:
    from jobs.celery import draining

    return draining.run_attempt(task)


@shared_task(name=DRAIN, **_DRAIN_OPTIONS)
def drain(task: Any, /, queue: str, priority: int, **_: Any) -> int:
    from jobs.celery import draining

    return draining.drain(task, queue, priority)
