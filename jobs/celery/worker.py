"""What a worker's main process does for jobs, beside handing messages to its children.

Heartbeats come from here because a job that holds the GIL would starve a thread of its own process.
Sweeps run here, and not as a queued task, because they must work when the queue or beat does not.
"""

import atexit
import inspect
import os
from collections import deque
from functools import partial
from typing import Any
from uuid import UUID

from billiard.exceptions import WorkerLostError
from celery import bootsteps, signals
from celery.app.task import Context
from celery.exceptions import TimeLimitExceeded

from jobs import control
from jobs.celery import internals, publishing
from jobs.celery.messages import DRAIN, job_of, task_name
from jobs.celery.settings import bound_redis_waits
from jobs.celery.supervisor import CHECK_EVERY, Supervisor
from jobs.celery.task_events import task_events
from jobs.celery.wakeup_handler import SLICE
from jobs.celery.watchdog import Watchdog, is_alive
from jobs.config import config
from jobs.definition.options import DEFAULT_QUEUE
from jobs.definition.registry import registry
from jobs.execution.worker_state import ActiveSlot, active_slots, flags
from jobs.maintenance import expiry, failure_hooks, queueing, releasing, rescue
from jobs.maintenance.periodic import PeriodicTask, run_all, stop_at_exit
from jobs.maintenance.rescue import ExitReason
from jobs.maintenance.turns import Turns
from jobs.models import Job, State
from jobs.sql.leases import ExpiredLeases
from jobs.states import BY_CELERY, PENDING
from jobs.storage import claims
from seawall.processes import presence
from seawall.sql.reconnecting import RETRY_TIMEOUT

MAX_REVOKED = 50_000  # As many as Celery remembers.


def attach(worker: Any) -> None:
    _refuse_async_jobs_on_greenlets(worker)
    _extend_celery_time_limits(worker)
    bound_redis_waits(worker.app)
    flags.create(one_at_a_time=bool(worker.max_tasks_per_child), max_memory=worker.max_memory_per_child or 0)
    maintenance = Maintenance(worker)
    atexit.register(maintenance.leave)  # First, so that it runs last.
    signals.worker_ready.connect(maintenance.start, weak=False)
    signals.worker_shutting_down.connect(maintenance.watchdog.begin_shutdown, weak=False)
    signals.task_received.connect(maintenance.note_message, weak=False)
    internals.on_revoke(maintenance.revoke)  # Celery itself finds only tasks with a message.

    class ShutdownStep(bootsteps.StartStopStep):
        def close(self, parent: Any) -> None:  # `celery control shutdown` sends no `worker_shutting_down`.
            maintenance.watchdog.begin_shutdown()

    worker.app.steps["worker"].add(ShutdownStep)


class Maintenance:
    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._pid = os.getpid()
        self.watchdog = Watchdog(self._report_exit)
        self._expired_leases = ExpiredLeases()
        self._sidecars = Supervisor(worker.hostname)
        self._turns = Turns()
        self._reaches_broker = True
        self._revoked: deque[tuple[UUID, str, bool]] = deque()

    def start(self, **_: Any) -> None:
        settings = config().jobs
        heartbeat_every = min(settings.lease / 3, presence.ANNOUNCE_EVERY)
        tasks = [
            # After an outage, a heartbeat must be written before another worker has swept twice.
            PeriodicTask(
                "renew leases",
                self._heartbeat,
                heartbeat_every,
                min(heartbeat_every, settings.sweep_every / 4),
            ),
            PeriodicTask("stop jobs", self.watchdog.check, settings.poll_every),
            PeriodicTask("cancel revoked jobs", self._cancel_revoked, settings.poll_every),
            PeriodicTask("follow the worker", self._apply_settings, settings.poll_every),
            PeriodicTask("kill frozen sidecars", self._sidecars.kill_frozen, CHECK_EVERY),
            PeriodicTask("queue due jobs", self._poll, settings.poll_every),
            PeriodicTask("sweep", self._sweep, settings.sweep_every),
            PeriodicTask("check the broker", self._check_broker, settings.sweep_every),
            PeriodicTask("expire jobs and call failure hooks", _run_hooks, settings.sweep_every),
        ]
        # They stop only at exit, because jobs need heartbeats while a warm shutdown waits for them.
        stop_at_exit("worker", tasks)
        atexit.register(self._sidecars.join)

    def leave(self) -> None:
        if os.getpid() == self._pid:  # A forked child inherits the worker's exit handlers.
            task_events().flush()
            flags.remove()

    def revoke(self, task_ids: list[str], terminate: bool) -> set[str]:
        """Runs in Celery's event loop, so it leaves the SQL to a thread."""
        for task_id in task_ids:
            if (job_id := job_of(task_id)) and len(self._revoked) < MAX_REVOKED:
                self._revoked.append((job_id, task_id, terminate))
        return self.watchdog.terminate(task_ids) if terminate else set()

    def note_message(self, request: Any, **_: Any) -> None:
        self._share_task_events()
        self._turns.note_message(request.delivery_info.get("routing_key"))

    def _share_task_events(self) -> None:
        """Tell the pool whether to send task events. Flower turns them on by remote control."""
        flags.task_events = internals.sends_task_events(self._worker)

    def _heartbeat(self) -> None:
        claims.renew({slot.job_id: slot.claim for slot in _living_slots() if slot.job_id})
        presence.announce("worker", _queues(self._worker), self._trouble())

    def _check_broker(self) -> None:
        self._reaches_broker = all(
            publishing.publisher().depth(queue) is not None for queue in _queues(self._worker)[:1]
        )

    def _trouble(self) -> str:
        """A broker may answer a new connection, while the one that brings messages hangs."""
        if not self._reaches_broker:
            return "It cannot reach Celery's broker."
        if not flags.stopping and self._turns.stalled_for > config().jobs.lease:
            return "Jobs are due, but the broker sends it no message, or plain tasks occupy its whole pool."
        return ""

    def _apply_settings(self) -> None:
        """Apply the settings that remote control can change. It runs no SQL, so no outage delays it."""
        self._share_task_events()
        if flags.stopping:
            self._sidecars.stop()
        else:
            self._sidecars.keep_running(_queues(self._worker), flags.task_events)

    def _poll(self) -> None:
        run_all(releasing.release_ready, queueing.queue_due_jobs, self._wake)

    def _wake(self) -> None:
        if not flags.stopping:
            has_room = len(active_slots()) < internals.pool_size(self._worker)
            self._turns.wake(_queues(self._worker), has_room=has_room)

    def _cancel_revoked(self) -> None:
        while self._revoked:
            _cancel(*self._revoked[0])
            self._revoked.popleft()  # Only now, so that it is tried again if the database is down.

    def _sweep(self) -> None:
        run_all(
            partial(rescue.sweep, self._expired_leases, [slot.claim for slot in _living_slots()]),
            partial(queueing.report_unknown_jobs, _queues(self._worker)),
            self._sidecars.add_those_with_work,
            flags.touch,
        )

    def _report_exit(self, job: Job, reason: ExitReason) -> None:
        """Celery reports only the wake-up message of a dead process, so report the attempt as well."""
        task, monitor = self._worker.app.tasks[task_name(job.name)], task_events()
        monitor.hostname, monitor.enabled = self._worker.hostname, flags.task_events
        # The process may have died before it reported the start, and the admin's link searches for these.
        known = {"name": task.name, "kwargs": repr({"job": str(job.id)})}
        if reason in (ExitReason.CANCELLATION, ExitReason.SHUTDOWN):
            details = {"terminated": True, "signum": 9, "expired": False}
            monitor.add("revoked", job.task_id, **known, **details)
            signals.task_revoked.send(task, request=Context(id=job.task_id, task=task.name), **details)
            return
        error = (
            WorkerLostError(rescue.CRASHED)
            if reason is ExitReason.CRASH
            else TimeLimitExceeded(rescue.OVERDUE)
        )
        monitor.add("failed", job.task_id, **known, exception=repr(error), traceback="")
        call = {"args": (), "kwargs": {"job": str(job.id)}, "traceback": None, "einfo": None}
        signals.task_failure.send(task, task_id=job.task_id, exception=error, **call)


def _run_hooks() -> None:
    """Both may run the site's failure hooks, which must not delay a sweep."""
    run_all(failure_hooks.retry_due, expiry.cancel_expired)


def _cancel(job_id: UUID, task_id: str, terminate: bool) -> None:
    """Terminating reaches only an attempt that runs. Revoking the latest one also reaches its retry."""
    states = (State.RUNNING,) if terminate else (State.RUNNING, *PENDING)
    control.cancel_and(
        job_id, lambda: None, lambda job: job.task_id == task_id and job.state in states, by=BY_CELERY
    )


def _queues(worker: Any) -> list[str]:
    """The queues that the worker serves, under the names that jobs know them by."""
    names = internals.consumed_queues(worker)
    default = publishing.broker_queue(worker.app, DEFAULT_QUEUE)
    return sorted(names | {DEFAULT_QUEUE} if default in names else names)


def _refuse_async_jobs_on_greenlets(worker: Any) -> None:
    """Greenlets share a thread. While an event loop runs in it, Django refuses SQL to all of them."""
    if not internals.uses_greenlets(worker):
        return
    queues = _queues(worker)
    for definition in registry.values():
        if inspect.iscoroutinefunction(definition.function) and definition.options.queue in queues:
            raise SystemExit(  # Celery would log an `Exception` from a signal's receiver, and go on.
                f"The job {definition.name} is an `async def`, which a gevent or eventlet pool cannot run. "
                f"Use --pool=prefork or --pool=threads, or leave the queue {definition.options.queue!r} "
                "to another worker."
            )


def _extend_celery_time_limits(worker: Any) -> None:
    """A project's time limits are meant for its plain tasks. The watchdog enforces each job's own limit."""
    longest = max(definition.hard_limit for definition in registry.values()) + SLICE + 2 * RETRY_TIMEOUT
    task = worker.app.tasks[DRAIN]
    task.time_limit = longest if worker.time_limit else None
    task.soft_time_limit = longest if worker.soft_time_limit else None


def _living_slots() -> list[ActiveSlot]:
    return [slot for slot in active_slots() if is_alive(slot.pid)]
