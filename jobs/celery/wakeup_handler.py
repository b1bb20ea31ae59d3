"""Handles a wake-up message in a pool process, by running one job after another for a short time."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from billiard.process import current_process
from celery.exceptions import Retry

from jobs import errors
from jobs.celery import internals
from jobs.celery.messages import task_name
from jobs.celery.task_events import task_events
from jobs.execution import attempt_runner
from jobs.execution.fetcher import Fetcher
from jobs.execution.worker_state import Slot, flags
from jobs.models import Job, State
from jobs.storage import wakeups
from jobs.storage.fairness import rotation

# After this many seconds no more jobs are claimed, so that plain tasks and other queues get their turn.
SLICE = 0.2


def drain(task: Any, queue: str, priority: int) -> int:
    """Returns the number of attempts."""
    wakeups.received(queue, priority, task.request.id)
    attempts = 0
    with _claiming(task, queue) as fetcher:
        for job in iter(fetcher.next, None):
            priority = job.priority
            if not attempts and fetcher.saw_more:  # Wake another process to share the backlog.
                wakeups.send_again(queue, priority)
            _run_as_task(task, fetcher, job)
            attempts += 1
    rotation(queue).share()
    # A worker that is stopping passes the message on to one that can use it.
    if fetcher.saw_more or flags.stopping:
        wakeups.send_again(queue, priority)
    return attempts


def run_attempt(task: Any) -> str:
    """The outcome is stored here. The return value or error is only for Celery's log, signals and Flower."""
    claimed = task.request.get("seawall_claimed")  # Only `drain` sets it, so no message can start a job.
    if not claimed or (result := attempt_runner.run(*claimed)) is None:
        return "skipped"
    if result.error is None or result.decision.state == State.CANCELLED:
        return result.decision.state.value
    if result.decision.state == State.SCHEDULED:
        raise Retry(f"Runs again in {result.decision.delay:.1f} s", result.error)
    if isinstance(result.error, MemoryError):  # Celery would raise it in the main process, and so end that.
        raise errors.Interrupted("The job ran out of memory.") from result.error
    raise result.error


def _run_as_task(drain_task: Any, fetcher: Fetcher, job: Job) -> None:
    """Run a claimed job under its own Celery task, so that monitors and error trackers see the attempt."""
    task, hostname = drain_task.app.tasks[task_name(job.name)], drain_task.request.hostname
    monitor = task_events()
    monitor.hostname, monitor.enabled = hostname, flags.task_events
    monitor.started(job.name, job.task_id, job.attempt, job=str(job.id), queue=job.queue)
    request = {
        "id": job.task_id,
        "task": task.name,
        "hostname": hostname,
        "retries": job.attempt - 1,
        # Celery may look a redelivered task up in the result backend, but each attempt is new.
        "delivery_info": {**drain_task.request.delivery_info, "redelivered": False},
        "headers": {},
        "ignore_result": True,
        "seawall_claimed": (job, fetcher),
    }
    kind, fields = internals.trace(task, {"job": str(job.id)}, request)
    if fields.get("result") == repr(State.CANCELLED.value):
        kind, fields = "revoked", {"terminated": False, "signum": None, "expired": False}
    monitor.add(kind, job.task_id, **fields)


@contextmanager
def _claiming(task: Any, queue: str) -> Iterator[Fetcher]:
    flags.open()
    fetcher = Fetcher(task.request.hostname, queue)
    fetcher.until = time.monotonic() + SLICE
    with _ignoring_sigterm(), Slot(fetcher.claim) as fetcher.slot:
        yield fetcher


@contextmanager
def _ignoring_sigterm() -> Iterator[None]:
    """A SIGTERM to the worker's whole process group would otherwise raise SystemExit in the job.

    The main process gets the signal too, and ends this child once the job is over.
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
