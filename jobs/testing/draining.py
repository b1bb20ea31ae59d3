import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain
from typing import Any, ParamSpec
from unittest import mock
from uuid import UUID

from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Least, Now

from jobs import sidecars
from jobs.definition.decorator import JobFunction
from jobs.definition.registry import known_names
from jobs.errors import Crash, Retry, Suspension
from jobs.execution import attempt_runner
from jobs.execution.fetcher import Fetcher
from jobs.maintenance import expiry, failure_hooks
from jobs.maintenance.queueing import queue_due_jobs
from jobs.maintenance.releasing import release_ready
from jobs.models import HookCall, Job, Limiter, Outcome, PausedQueue, State, Step
from jobs.steps import emitting
from jobs.storage import enqueueing, lines
from seawall.config.values import DurationLike, seconds
from seawall.sql import clock

P = ParamSpec("P")

WORKER = "test"


def drain(ahead: DurationLike = 0, *, limit: int = 1000, raise_errors: bool = False) -> int:
    """Run due jobs in this thread until none is left, and return the number of attempts made.

    A job that is due within `ahead` counts as due, and so does each such retry, sleep or timeout. A job that
    snoozes is left for the next call. What a job raises is on its row, as it would be with a worker, and with
    `raise_errors` it is raised here too. The relay's deliveries are sent as well.
    """
    snoozed: set[UUID] = set()
    served: dict[str, None] = {}  # The fair keys, with the latest last.
    hooks_called: set[int] = set()
    attempts, within = 0, timedelta(seconds=seconds(ahead))
    while True:
        while job_id := _next(within, snoozed, served):
            if attempts >= limit:
                raise AssertionError(f"Jobs are still due after {limit} attempts. Does one enqueue itself?")
            if Job.objects.filter(id=job_id, state=State.SCHEDULED).update(state=State.QUEUED) and within:
                # A step's sleep or timeout that ends within that time has ended too.
                early = Step.objects.filter(job=job_id, finished_at=None, wake_at__lte=Now() + within)
                early.update(wake_at=Least("wake_at", Now()))
            if result := _run(job_id):  # Otherwise it has expired, or waits for its limit or its turn.
                attempts += 1
                if result.decision.outcome == Outcome.SNOOZED:
                    if not isinstance(result.error, Suspension):
                        snoozed.add(job_id)
                elif raise_errors and (error := _unexpected(result)) is not None:
                    raise error
        if owed := list(failure_hooks.due(within).exclude(id__in=hooks_called)):
            for call in owed:  # Each only once, because a hook has no last try.
                hooks_called.add(call.id)
                failure_hooks.retry(call)
            continue
        if raise_errors and (failed := HookCall.objects.exclude(error="").first()):
            said = failed.traceback or failed.error
            raise AssertionError(f"The failure hook {failed.name} of {failed.job.name} raised:\n{said}")
        if not (others := sum(sidecar.drain(within) for sidecar in sidecars.registry.values())):
            return attempts
        attempts += others


@contextmanager
def eager(*, raise_errors: bool = False) -> Iterator[None]:
    """Run each job as it is enqueued, as `drain` would. One that a job enqueues runs when that job ends."""
    draining = threading.Lock()

    def then_run(store: Callable[..., Any]) -> Callable[..., Any]:
        def store_and_run(*arguments: Any) -> Any:
            stored = store(*arguments)
            if draining.acquire(blocking=False):
                try:
                    drain(raise_errors=raise_errors)
                finally:
                    draining.release()
                for job in stored if isinstance(stored, list) else [stored]:
                    job.refresh_from_db()
            return stored

        return store_and_run

    with mock.patch.multiple(
        enqueueing, store=then_run(enqueueing.store), store_many=then_run(enqueueing.store_many)
    ):
        yield


def _unexpected(result: attempt_runner.AttemptResult) -> Exception | None:
    """What the job raised, unless it was cancelled or has asked for another attempt and gets one."""
    state = result.decision.state
    is_expected = state == State.CANCELLED or (
        state == State.SCHEDULED and isinstance(result.error, Retry | Crash)
    )
    return None if is_expected else result.error


class _Dying(Fetcher):
    def succeed(self, job: Job) -> bool:
        """Record nothing. A success would also delete the job's checkpoint."""
        return True


def _run(job_id: UUID, kind: type[Fetcher] = Fetcher) -> attempt_runner.AttemptResult | None:
    fetcher = kind(WORKER)
    job = fetcher.start(job_id)
    return attempt_runner.run(job, fetcher) if job else None


def _next(ahead: timedelta, snoozed: set[UUID], served: dict[str, None]) -> UUID | None:
    while True:
        lines.pass_on_overdue()  # Inside a test's transaction, nothing has run at a commit.
        emitting.announce_overdue()
        due = Q(state=State.QUEUED) | Q(state=State.SCHEDULED, run_at__lte=clock.now() + ahead)
        jobs = Job.objects.filter(due, name__in=known_names()).exclude(id__in=snoozed)
        jobs = jobs.exclude(queue__in=PausedQueue.objects.values("name"))
        jobs = jobs.order_by("-priority", "run_at", "id").only("priority", "fair_key")
        if first := jobs.first():
            # Keys that have had no turn go in the order of their jobs, which a test can rely on.
            equals = jobs.filter(priority=first.priority)
            turns = chain(
                [equals.exclude(fair_key__in=served)], (equals.filter(fair_key=key) for key in served)
            )
            job = next(job for turn in turns for job in turn[:1])
            served.pop(job.fair_key, None)
            served[job.fair_key] = None
            return job.id
        Limiter.objects.exclude(look_at=None).update(look_at=Now())  # Workers would look again shortly.
        if not release_ready() + queue_due_jobs() + expiry.cancel_expired():
            return None


def run_twice(job: JobFunction[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Job:
    """Run one job as if its worker had died just before recording success, and return its row.

    Both attempts have the same `current_job().id`, and both must succeed. The first one's effects stay,
    apart from the database writes of an atomic job. Then assert that each effect happened once.
    """
    row = Job.objects.filter(id=job.enqueue(*args, **kwargs).id)
    row.update(limit_key="")  # Its rate limit would hold the second attempt back.
    row.filter(state=State.SCHEDULED).update(state=State.QUEUED)  # It is debounced.
    if job.atomic:
        with transaction.atomic():
            _succeed(row.get(), "first")
            transaction.set_rollback(True)
    else:
        _succeed(row.get(), "first", _Dying)
    row.update(state=State.QUEUED, attempt=1, claim=None, lease_until=None)
    _succeed(row.get(), "second")
    return row.get()


def _succeed(job: Job, which: str, kind: type[Fetcher] = Fetcher) -> None:
    result = _run(job.id, kind)
    if result is None:
        raise AssertionError(f"{job.name} did not start. Is the queue {job.queue} paused?")
    if result.error is not None:
        raise AssertionError(f"{job.name} raised {result.error!r} in its {which} run.") from result.error
