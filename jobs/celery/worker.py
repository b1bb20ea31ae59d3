"""What a worker's main process does for jobs, beside handing messages to its children.

Heartbeats come from here because a job that holds the GIL would starve a thread of its own process.
Sweeps run here, and not as a queued task, because they must work when the queue or beat does not.
"""

import atexit
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from billiard.exceptions import WorkerLostError
from celery import signals
from celery.exceptions import TimeLimitExceeded
from celery.worker import state
from django.db import connections

from jobs import claims, control, events, policy
from jobs.board import board
from jobs.celery import publishing
from jobs.celery.messages import Message, job_of, task_name
from jobs.celery.request import JobRequest
from jobs.celery.roster import Runner, roster
from jobs.celery.stopping import Stopper
from jobs.celery.supervisor import Supervisor
from jobs.celery.task import is_job
from jobs.definitions import registry
from jobs.options import DEFAULT_QUEUE
from jobs.upkeep import queueing, releasing, rescue
from jobs.upkeep.duty import Duty, each, stop_at_exit
from jobs.upkeep.lost_messages import LostMessages
from seawall import presence
from seawall.config import config
from seawall.sql.leases import ExpiredLeases

T = TypeVar("T")

MOST_ERRANDS = 10_000


def attach(worker: Any) -> None:
    for definition in registry.values():
        for name in definition.names:
            task = worker.app.tasks[task_name(name)]
            task.time_limit, task.Request = definition.hard_limit, JobRequest
    board.open()
    roster.open()
    upkeep = Upkeep(worker)
    signals.worker_ready.connect(upkeep.start, weak=False)
    signals.worker_shutting_down.connect(upkeep.stopper.begin_shutdown, weak=False)
    signals.task_received.connect(upkeep.on_received, weak=False)
    signals.task_unknown.connect(_note_unknown)
    signals.task_failure.connect(upkeep.on_failure, weak=False)
    signals.task_revoked.connect(upkeep.on_revoked, weak=False)
    signals.task_postrun.connect(_drop_broken_connections)


class Upkeep:
    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._name = worker.hostname
        self.stopper = Stopper(self._name)
        self._lost_messages: dict[str, LostMessages] = {}
        self._expired_leases = ExpiredLeases()
        self._sidecars = Supervisor(self._name)
        self._revoked: set[str] = set()
        # Celery's event loop must not wait for the database, so its signals leave their writes here.
        self._errands: deque[Callable[[], object]] = deque(maxlen=MOST_ERRANDS)

    def start(self, **_: Any) -> None:
        settings = config().jobs
        self._revoked = set(_copy(state.revoked))  # Old news from other workers: a person may have retried.
        heartbeat_every = min(settings.lease / 3, presence.ANNOUNCE_EVERY)
        duties = [
            # After an outage, a heartbeat must land before another worker's sweep has come round twice.
            Duty(
                "renew leases",
                self._heartbeat,
                heartbeat_every,
                min(heartbeat_every, settings.sweep_every / 4),
            ),
            Duty("stop jobs", self._stop, settings.poll_every),
            Duty("supervise sidecars", self._supervise, settings.poll_every),
            Duty("queue due jobs", self._poll, settings.poll_every),
            Duty("sweep", self._sweep, settings.sweep_every),
        ]
        # At exit and no sooner: jobs still need heartbeats while a warm shutdown waits for them.
        stop_at_exit("worker", duties)
        atexit.register(self._sidecars.join)

    def on_received(self, request: Any, **_: Any) -> None:
        if is_job(request.task):
            message = Message.from_kwargs(request.kwargs)
            self._lost_from(message.queue).received(message.priority, message.queued_at)

    def on_failure(self, sender: Any, task_id: str, exception: BaseException, **_: Any) -> None:
        if not is_job(sender):
            return
        if task_id in self.stopper.killed:
            self.stopper.killed.discard(task_id)
        elif isinstance(exception, WorkerLostError):
            self._errands.append(partial(rescue.process_died, self._name, task_id, str(exception)))
        elif isinstance(exception, TimeLimitExceeded):
            self._errands.append(partial(rescue.killed_at_hard_limit, self._name, task_id))

    def on_revoked(self, sender: Any, request: Any, terminated: bool, **_: Any) -> None:
        if is_job(sender) and terminated:
            self._errands.append(partial(rescue.stopped, self._name, request.id, policy.CANCELLATION))

    def _heartbeat(self) -> None:
        claims.renew(self._name, list(self._runners()))
        presence.announce("worker")

    def _stop(self) -> None:
        if self._worker.blueprint.human_state() != "running":  # `celery control shutdown` sends no signal.
            self.stopper.begin_shutdown()
        self.stopper.look(self._runners())

    def _supervise(self) -> None:
        if board.stopping:
            self._sidecars.stop()
        else:
            self._sidecars.keep_running(self._queues(), self._sends_task_events())

    def _queues(self) -> list[str]:
        """The queues that this worker serves, under the names that jobs know them by."""
        names = set(_copy(self._worker.app.amqp.queues.consume_from))
        default = publishing.broker_queue(self._worker.app, DEFAULT_QUEUE)
        return sorted(names | {DEFAULT_QUEUE} if default in names else names)

    def _sends_task_events(self) -> bool:
        """Flower turns them on by remote control, at any time."""
        dispatcher = self._worker.consumer.event_dispatcher
        return bool(
            dispatcher and dispatcher.enabled and (not dispatcher.groups or "task" in dispatcher.groups)
        )

    def _poll(self) -> None:
        each(self._run_errands, self._cancel_revoked, releasing.release_ready, queueing.queue_due_jobs)

    def _run_errands(self) -> None:
        while self._errands:
            self._errands.popleft()()  # If it fails, the sweep catches up.

    def _cancel_revoked(self) -> None:
        """Celery signals a revoke only if that task arrives, and a job's next attempt is another task."""
        if len(state.revoked) == len(self._revoked) < state.revoked.maxlen:
            return
        revoked = set(_copy(state.revoked))
        for task_id in revoked - self._revoked:
            if job_id := job_of(task_id):
                control.cancel(job_id)
        self._revoked = revoked

    def _sweep(self) -> None:
        each(partial(rescue.sweep, self._expired_leases, list(self._runners())), self._send_lost_messages)

    def _send_lost_messages(self) -> None:
        for queue in self._queues():
            self._lost_from(queue).sweep()

    def _lost_from(self, queue: str) -> LostMessages:
        return self._lost_messages.get(queue) or self._lost_messages.setdefault(queue, LostMessages(queue))

    def _runners(self) -> dict[str, Runner]:
        """The jobs in progress, by the id of their task. Only the prefork pool has children to list."""
        requests = _copy(state.active_requests)
        runners = {request.id: Runner(request.worker_pid) for request in requests if is_job(request.task)}
        if listed := roster.read():
            with suppress(AttributeError):  # A pool that has stopped has no children to ask about.
                children = self._worker.pool.info["processes"]
                runners |= {task: runner for task, runner in listed.items() if runner.pid in children}
        return runners


def _copy(changing: Iterable[T]) -> list[T]:
    while True:
        with suppress(RuntimeError):  # The event loop changed it while it was being read.
            return list(changing)


def _note_unknown(name: str, id: str, **_: Any) -> None:
    if name.startswith(task_name("")) and (job_id := job_of(id)):
        events.unknown(job=name.removeprefix(task_name("")), id=job_id)


def _drop_broken_connections(sender: Any, **_: Any) -> None:
    """Connections outlive tasks here, so one that broke must not be left for the next task."""
    if not sender.request.is_eager:
        for connection in connections.all(initialized_only=True):
            connection.close_at = None  # CONN_MAX_AGE is about requests.
            connection.close_if_unusable_or_obsolete()
