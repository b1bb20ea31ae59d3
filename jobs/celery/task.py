"""Seawall's Celery tasks: one that drains a queue, and one for each job, under which its attempts run."""

from typing import Any

from celery import shared_task

from jobs import errors
from jobs.celery.messages import DRAIN, task_name
from jobs.celery.settings import OwnTask


def register(job_name: str) -> None:
    # A job chose to raise these, so Celery logs no traceback.
    throws = (errors.Fail, errors.Retry)
    shared_task(name=task_name(job_name), base=OwnTask, bind=True, throws=throws)(_run_job)


# These two import late, because jobs can be declared before models can be imported.


def _run_job(task: Any, /, **_: Any) -> str:
    from jobs.celery import wakeup_handler

    return wakeup_handler.run_attempt(task)


@shared_task(name=DRAIN, base=OwnTask, bind=True, send_events=False, Request="jobs.celery.request:JobRequest")
def drain(task: Any, /, queue: str, priority: int, **_: Any) -> int:
    from jobs.celery import wakeup_handler

    return wakeup_handler.drain(task, queue, priority)
