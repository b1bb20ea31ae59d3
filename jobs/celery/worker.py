"""What a worker's main process does for jobs, beside handing messages to its children.

Heartbeats come from here because a job that holds the GIL would starve a thread of its own process.
Sweeps run here, and not as a queued task, because they must work when the queue or beat does not.
"""

import atexit
import inspect
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, TypeVar

from billiard.exceptions import WorkerLostError
from celery import signals
from celery.app.task import Context
from celery.concurrency import get_implementation
from celery.exceptions import TimeLimitExceeded
from celery.utils.functional import maybe_list
from celery.worker import state
from celery.worker.control import Panel

from jobs import control
from jobs.celery import publishing
from jobs.celery.draining import SLICE
from jobs.celery.messages import DRAIN, job_of, task_name
from jobs.celery.stopping import Stopper, is_alive
from jobs.celery.supervisor import Supervisor
from jobs.celery.task_events import task_events
from jobs.definition.decorator import registry
from jobs.definition.options import DEFAULT_QUEUE
from jobs.execution.worker_state import ActiveSlot, active_slots, flags
from jobs.maintenance import queueing, releasing, rescue
from jobs.maintenance.periodic import PeriodicTask, each, stop_at_exit
from jobs.maintenance.rescue import Death
from jobs.models import Job
from jobs.storage import claims
from seawall.config import config
from seawall.processes import presence
from seawall.sql.leases import ExpiredLeases
from seawall.sql.reconnecting import PATIENCE

T = TypeVar("T")


def attach(worker: Any) -> None:
    _refuse_async_jobs_on_greenlets(worker)
    _outlast_celerys_time_limits(worker)
    flags.create(one_at_a_time=bool(worker.max_tasks_per_child))
    upkeep = Maintenance(worker)
    atexit.register(upkeep.leave)  # First, so that it runs last.
    signals.worker_ready.connect(upkeep.start, weak=False)
    signals.worker_shutting_down.connect(upkeep.stopper.begin_shutdown, weak=False)
    for command in ("revoke", "terminate"):
        Panel.data[command] = _terminating_attempts(Panel.data[command], upkeep.stopper)


class Maintenance:
    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._pid = os.getpid()
        self.stopper = Stopper(self._report_death)
        self._expired_leases = ExpiredLeases()
        self._sidecars = Supervisor(worker.hostname)
        self._revoked: set[str] = set()

    def start(self, **_: Any) -> None:
        settings = config().jobs
        self._revoked = set(_copy(state.revoked))  # Old news from other workers: a person may have retried.
        flags.task_events = self._sends_task_events()
        heartbeat_every = min(settings.lease / 3, presence.ANNOUNCE_EVERY)
        duties = [
            # After an outage, a heartbeat must land before another worker's sweep has come round twice.
            PeriodicTask(
                "renew leases",
                self._heartbeat,
                heartbeat_every,
                min(heartbeat_every, settings.sweep_every / 4),
            ),
            PeriodicTask("stop jobs", self.stopper.look, settings.poll_every),
            PeriodicTask("cancel revoked jobs", self._cancel_revoked, settings.poll_every),
            PeriodicTask("follow the worker", self._follow, settings.poll_every),
            PeriodicTask("queue due jobs", self._poll, settings.poll_every),
            PeriodicTask("sweep", self._sweep, settings.sweep_every),
        ]
        # At exit and no sooner: jobs still need heartbeats while a warm shutdown waits for them.
        stop_at_exit("worker", duties)
        atexit.register(self._sidecars.join)

    def leave(self) -> None:
        if os.getpid() == self._pid:  # A forked child inherits the worker's exit handlers.
            task_events().flush()
            flags.remove()

    def _heartbeat(self) -> None:
        claims.renew({slot.job_id: slot.claim for slot in _living_slots() if slot.job_id})
        presence.announce("worker")

    def _follow(self) -> None:
        """Pass on what remote control may change at any time. No SQL runs here, so nothing holds it up."""
        if self._worker.blueprint.human_state() != "running":  # `celery control shutdown` sends no signal.
            self.stopper.begin_shutdown()
        flags.task_events = self._sends_task_events()
        if flags.stopping:
            self._sidecars.stop()
        else:
            self._sidecars.keep_running(_queues(self._worker), flags.task_events)

    def _poll(self) -> None:
        each(releasing.release_ready, queueing.queue_due_jobs, self._wake_if_free)

    def _wake_if_free(self) -> None:
        size = getattr(self._worker, "max_concurrency", None) or self._worker.pool.num_processes
        if not flags.stopping and len(active_slots()) < max(size, 1):
            queueing.wake_for_waiting_jobs(_queues(self._worker))

    def _cancel_revoked(self) -> None:
        """Celery signals a revoke only if a message with that id arrives, and an attempt has none."""
        if len(state.revoked) == len(self._revoked) < state.revoked.maxlen:
            return
        revoked = set(_copy(state.revoked))
        for task_id in revoked - self._revoked:
            if job_id := job_of(task_id):
                control.cancel(job_id)
        self._revoked = revoked

    def _sweep(self) -> None:
        each(
            partial(rescue.sweep, self._expired_leases, [slot.claim for slot in _living_slots()]),
            partial(queueing.report_unknown_jobs, _queues(self._worker)),
            flags.touch,
        )

    def _sends_task_events(self) -> bool:
        dispatcher = self._worker.consumer.event_dispatcher
        return bool(
            dispatcher and dispatcher.enabled and (not dispatcher.groups or "task" in dispatcher.groups)
        )

    def _report_death(self, job: Job, death: Death) -> None:
        """Celery reports the message whose process died. Monitors and error trackers want the attempt."""
        task, monitor = self._worker.app.tasks[task_name(job.name)], task_events()
        monitor.hostname, monitor.enabled = self._worker.hostname, flags.task_events
        if death in (Death.CANCELLATION, Death.SHUTDOWN):
            details = {"terminated": True, "signum": 9, "expired": False}
            monitor.add("revoked", job.task_id, name=task.name, **details)
            signals.task_revoked.send(task, request=Context(id=job.task_id, task=task.name), **details)
            return
        error = WorkerLostError(rescue.CRASHED) if death is Death.CRASH else TimeLimitExceeded(rescue.OVERDUE)
        monitor.add("failed", job.task_id, name=task.name, exception=repr(error), traceback="")
        call = {"args": (), "kwargs": {"job": str(job.id)}, "traceback": None, "einfo": None}
        signals.task_failure.send(task, task_id=job.task_id, exception=error, **call)


def _queues(worker: Any) -> list[str]:
    """The queues that the worker serves, under the names that jobs know them by."""
    names = set(_copy(worker.app.amqp.queues.consume_from))
    default = publishing.broker_queue(worker.app, DEFAULT_QUEUE)
    return sorted(names | {DEFAULT_QUEUE} if default in names else names)


def _refuse_async_jobs_on_greenlets(worker: Any) -> None:
    """Greenlets share a thread. While an event loop runs in it, Django refuses SQL to all of them."""
    if not get_implementation(worker.pool_cls).is_green:
        return
    queues = _queues(worker)
    for definition in registry.values():
        if inspect.iscoroutinefunction(definition.function) and definition.options.queue in queues:
            raise SystemExit(  # Celery would log an `Exception` from a signal's receiver, and go on.
                f"The job {definition.name} is an `async def`, which a gevent or eventlet pool cannot run. "
                f"Use --pool=prefork or --pool=threads, or leave the queue {definition.options.queue!r} "
                "to another worker."
            )


def _outlast_celerys_time_limits(worker: Any) -> None:
    """A project's limits are for its plain tasks. Jobs have their own, which the stopper enforces."""
    longest = max(definition.hard_limit for definition in registry.values()) + SLICE + 2 * PATIENCE
    for name in [DRAIN, *(task_name(name) for definition in registry.values() for name in definition.names)]:
        task = worker.app.tasks[name]
        task.time_limit = longest if worker.time_limit else None
        task.soft_time_limit = longest if worker.soft_time_limit else None


def _terminating_attempts(command: Callable[..., Any], stopper: Stopper) -> Callable[..., Any]:
    """Celery's remote control can terminate only messages, so it is taught to find attempts too."""

    @wraps(command)
    def extended(panel: Any, **arguments: Any) -> Any:
        reply = command(panel, **arguments)
        if arguments.get("terminate", command.__name__ == "terminate") and (
            ours := stopper.terminate(maybe_list(arguments["task_id"]))
        ):
            return {"ok": f"terminate: {', '.join(ours)}"}
        return reply

    return extended


def _living_slots() -> list[ActiveSlot]:
    return [slot for slot in active_slots() if is_alive(slot.pid)]


def _copy(changing: Iterable[T]) -> list[T]:
    while True:
        with suppress(RuntimeError):  # The event loop changed it while it was being read.
            return list(changing)
