"""What a pool process does with a message: for a short time, it takes one job after another."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from billiard.process import current_process
from celery import states
from celery.exceptions import Retry

from jobs import errors
from jobs.celery.messages import task_name
from jobs.celery.task_events import task_events
from jobs.execution import running
from jobs.execution.claimant import Claimant
from jobs.execution.worker_state import Slot, flags
from jobs.models import Job, State
from jobs.storage import wakeups

# After this it claims no more, so that plain Celery tasks and other queues get their turn.
SLICE = 0.2


def drain(task: Any, queue: str, priority: int) -> int:
    """Returns the number of attempts."""
    wakeups.taken(queue, priority, task.request.id)
    attempts = 0
    with _claiming(task, queue) as claimant:
        for job in iter(claimant.next, None):
            priority = job.priority
            if not attempts and claimant.saw_more:  # Each process that is woken wakes the next.
                wakeups.send_again(queue, priority)
            _run_as_task(task, claimant, job)
            attempts += 1
    # A worker that is stopping passes the message on to one that can use it.
    if claimant.saw_more or flags.stopping:
        wakeups.send_again(queue, priority)
    return attempts


def run_attempt(task: Any, job_id: str) -> str:
    """What this returns or raises is only for Celery's log, its signals and Flower: the row is written."""
    if claimed := task.request.get("seawall_claimed"):
        ending = running.run(*claimed)
    else:  # A message of version 1.
        with _claiming(task, queue=None) as claimant:
            job = claimant.start(UUID(job_id), task.request.id)
            ending = running.run(job, claimant) if job else None
    if ending is None:
        return "skipped"
    if ending.error is None or ending.verdict.state == State.CANCELLED:
        return ending.verdict.state.value
    if ending.verdict.state == State.SCHEDULED:
        raise Retry(f"Runs again in {ending.verdict.delay:.1f} s", ending.error)
    if isinstance(ending.error, MemoryError):  # Celery would raise it in the main process, and so end that.
        raise errors.Interrupted("The job ran out of memory.") from ending.error
    raise ending.error


def _run_as_task(drain_task: Any, claimant: Claimant, job: Job) -> None:
    """Celery's tracer sends the signals, writes the log lines and is where error trackers hook in."""
    task, hostname = drain_task.app.tasks[task_name(job.name)], drain_task.request.hostname
    monitor = task_events()
    monitor.hostname, monitor.enabled = hostname, flags.task_events
    monitor.started(job.name, job.task_id, job.attempt, job=str(job.id), queue=job.queue)
    request = {
        "id": job.task_id,
        "task": task.name,
        "hostname": hostname,
        "retries": job.attempt - 1,
        "delivery_info": drain_task.request.delivery_info,
        "headers": {},
        "ignore_result": True,
        "seawall_claimed": (job, claimant),
    }
    result, failure, runtime, shown = task.__trace__(job.task_id, (), {"job": str(job.id)}, request)
    if failure is None:
        monitor.add("succeeded", job.task_id, result=shown, runtime=runtime)
    elif failure.state == states.RETRY:
        monitor.add("retried", job.task_id, exception=repr(failure.retval.exc), traceback=result.traceback)
    else:
        monitor.add("failed", job.task_id, exception=repr(failure.retval), traceback=result.traceback)


@contextmanager
def _claiming(task: Any, queue: str | None) -> Iterator[Claimant]:
    flags.open()
    claimant = Claimant(task.request.hostname, queue)
    claimant.until = 0 if flags.one_at_a_time else time.monotonic() + SLICE
    with _deaf_to_sigterm(), Slot(claimant.claim) as claimant.slot:
        yield claimant


@contextmanager
def _deaf_to_sigterm() -> Iterator[None]:
    """A SIGTERM sent to the worker's whole group would raise SystemExit in the job.

    The worker got it too, and ends this child once the job is over.
    """
    if current_process().name == "MainProcess" or threading.current_thread() is not threading.main_thread():
        yield
        return
    # Not SIG_IGN, which the job's own subprocesses would inherit.
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
