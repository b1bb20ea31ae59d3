"""Operations on jobs and queues, with no audit record. Each returns False if the state does not allow it."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack
from uuid import UUID

from django.db import OperationalError, transaction
from django.db.models.functions import Now

from jobs import events
from jobs.config import config
from jobs.definition.options import Choices, Options, queue_name
from jobs.definition.registry import find, registry
from jobs.errors import JobError
from jobs.execution import cancel_files, hooks
from jobs.models import Dependency, Job, PausedQueue, State
from jobs.states import BY_CODE, PENDING
from jobs.steps import undoing
from jobs.storage import debouncing, dependencies, enqueueing, limits, lines, wakeups
from seawall import cancellation
from seawall.formatting import one_line, shorten
from seawall.sql.transactions import bounded_transaction, read_committed
from seawall.sql.write_queue import is_busy

__all__ = [
    "CANCELLABLE",
    "RETRYABLE",
    "cancel",
    "enqueue",
    "hasten",
    "pause",
    "resume",
    "retry",
    "set_limits",
]

RETRYABLE = (State.FAILED, State.CANCELLED, State.SCHEDULED)
CANCELLABLE = (*PENDING, State.RUNNING, State.FAILED)

Condition = Callable[[Job], bool]


def enqueue(name: str, arguments: Mapping[str, Any], **choices: Unpack[Choices]) -> Job:
    """Enqueue a job by its name, with arguments by theirs."""
    definition = find(name)
    if definition is None:
        raise JobError(f"No job is named {name!r:.60}. The jobs are: {', '.join(sorted(registry))}.")
    options = definition.options.changed(**choices)
    return enqueueing.store(definition, definition.arguments.encode_named(arguments), options)


def enqueue_each(name: str, calls: Sequence[tuple[str, str | None]]) -> list[Job]:
    """Enqueue a job that takes one id, for each pair of an id and an order key."""
    if why := why_not_for_each(name):
        raise JobError(why)
    definition = find(name)
    assert definition is not None
    rows = [
        enqueueing.new_row(
            definition,
            definition.arguments.encode((id,), {}),
            definition.options.changed(order_key=order_key),
        )
        for id, order_key in calls
    ]
    return enqueueing.store_rows(definition, rows, definition.options)


def why_not_for_each(name: str) -> str:
    """Why `enqueue_each` cannot enqueue this job, or nothing if it can."""
    if (definition := find(name)) is None:
        return f"No job is named {name!r:.60}. The jobs are: {', '.join(sorted(registry))}."
    try:
        definition.arguments.encode((str(UUID(int=0)),), {})
    except JobError:
        return f"{name} must take one argument, an id, as `str` or `UUID`."
    if definition.options.debounce is not None or definition.options.expires is not None:
        return f"{name} could be dropped, because it has `debounce` or `expires`."
    return ""


def retry(job_id: UUID) -> bool:
    """Run a failed, cancelled or scheduled job now, with all its retries ahead of it again.

    A job that was cancelled while it waited for others waits for them again. While one that it needs is
    cancelled it cannot be retried, because it would be cancelled again at once. Nor can a debounced job that
    has ended, while a newer one has its key, or a job whose steps have been undone.
    """
    return retry_if(job_id, None)


def retry_if(job_id: UUID, condition: Condition | None) -> bool:
    """`retry`, unless the job fails `condition` once it is locked."""
    with bounded_transaction():
        # A debounced job that has ended takes a place now, so that it cannot run after a later enqueue.
        # That locks its line, which an enqueue also does before it locks any job.
        seen = Job.objects.filter(id=job_id).only("line").first()
        place = lines.next_place(seen.line) if seen and seen.debounce_key else None
        # Lock its parents first, in the same order as maintenance, to avoid a deadlock.
        parents = Job.objects.filter(id__in=Dependency.objects.filter(job=job_id).values("parent"))
        list(parents.select_for_update(no_key=True).order_by("id").values_list("id"))
        job = _locked(job_id, RETRYABLE, condition)
        if job is None or dependencies.cancelled_parents(job).exists() or debouncing.is_outdated(job):
            return False
        if undoing.has_begun(job):
            return False
        hooks.call_off(job)
        waits = parents.update(awaited=True)
        Job.objects.filter(id=job_id).update(
            state=State.WAITING if waits else State.QUEUED,
            awaited=job.dependents.exists(),
            run_at=Now(),
            queued_at=Now(),
            finished_at=None,
            failures=0,
            crashes=0,
            cancelled_by="",
            # The line has gone on without a cancelled job, so it joins again at the end.
            place=place if job.state == State.CANCELLED or job.place is None else job.place,
        )
        transaction.on_commit(lambda: events.retried(job=job.name, id=job.id))
        if not waits:
            transaction.on_commit(lambda: wakeups.send_for([job]))
    return True


def hasten(job_ids: Iterable[UUID]) -> int:
    """Make those of the jobs that are scheduled due now. Unlike `retry`, it gives back no retries."""
    with read_committed():
        return Job.objects.filter(id__in=job_ids, state=State.SCHEDULED, run_at__gt=Now()).update(
            run_at=Now()
        )


def set_limits(
    job_ids: Iterable[UUID], limit_key: str, *, concurrency: int | None = None, rate: str | None = None
) -> int:
    """Replace the limits of those of the jobs that have not ended, and return how many that changed."""
    chosen = Options().changed(concurrency=concurrency, rate=rate)
    values = {
        "limit_key": chosen.changed(limit_key=limit_key).limit_key if chosen.limited else "",
        "concurrency": chosen.concurrency,
        "rate_count": chosen.rate.count if chosen.rate else None,
        "rate_period": chosen.rate.period if chosen.rate else None,
    }
    jobs = Job.objects.filter(id__in=list(job_ids), state__in=(*PENDING, State.RUNNING))
    with bounded_transaction():
        limit = limits.Limit(limit_key)  # First, so that no job is being blocked by its former limits.
        changed = jobs.exclude(**values).update(**values, promoted=False)
        if chosen.rate:
            limit.adopt(chosen.rate)
        if not chosen.limited:
            jobs.filter(state=State.BLOCKED).update(state=State.SCHEDULED)
        limit.promote()
    return changed


def cancel(job_id: UUID, *, by: str = BY_CODE) -> bool:
    """Cancel a job that waits, ask a running one to stop, or give up on a failed one.

    Its page then says "Cancelled by" and `by`.
    """
    return cancel_and(job_id, lambda: None, by=by)


def cancel_and(
    job_id: UUID, then: Callable[[], object], condition: Condition | None = None, *, by: str = BY_CODE
) -> bool:
    """`cancel`, which calls `then` in its transaction unless the job's state or `condition` forbade it."""
    return begin_cancel(job_id, then, condition, by)()


def begin_cancel(
    job_id: UUID, then: Callable[[], object], condition: Condition | None, by: str
) -> Callable[[], bool]:
    """The part of `cancel_and` that needs no lock. It returns the rest."""
    by = shorten(one_line(by), 255)
    # On SQLite the file stops a running job before its row can be locked, so this is checked here as well.
    job = Job.objects.filter(id=job_id).defer("arguments").first()
    if job is None or (condition and not condition(job)):
        return lambda: False
    asked = cancel_files.create(job, by)

    def write() -> bool:
        obeyed = asked is not None and Job.objects.filter(id=job_id, state=State.CANCELLED).exists()
        if (changed := obeyed or _cancel(job_id, condition, by)) and (asked is None or asked.is_first):
            then()
        return changed

    return partial(hooks.transact, write) if asked is None else partial(_once_it_has_stopped, job, write)


def _once_it_has_stopped(job: Job, write: Callable[[], bool]) -> bool:
    # The job has SQLite's lock until it stops or is killed, which may be after SQLite has given up waiting.
    give_up_at = time.monotonic() + config().jobs.kill_after + 2 * config().jobs.poll_every + 1
    with cancellation.shield():  # The job stops now in any case, so the write must not be skipped.
        while True:
            try:
                changed = hooks.transact(write)
            except OperationalError as error:
                if not is_busy(error):
                    raise
                if time.monotonic() >= give_up_at:
                    return True  # The file stays, so the request stands.
                time.sleep(config().jobs.poll_every)
            else:
                cancel_files.remove(job)
                return changed


def _cancel(job_id: UUID, condition: Condition | None, by: str) -> bool:
    job = _locked(job_id, CANCELLABLE, condition)
    if job is None:
        return False
    row = Job.objects.filter(id=job_id)
    if job.state == State.RUNNING:
        row.filter(cancel_requested=False).update(cancel_requested=True, cancelled_by=by)
        return True
    awaited = job.dependents.exists()
    row.update(
        state=State.CANCELLED,
        cancelled_by=by,
        finished_at=Now(),
        expires_at=None,
        promoted=False,
        awaited=awaited,
    )
    lines.release(job)
    if job.state != State.FAILED or job.needs_operator:  # Otherwise this was done when it failed.
        undoing.enqueue(job)
        hooks.call(job)
    transaction.on_commit(lambda: events.cancelled(job=job.name, id=job.id))
    if job.promoted:
        transaction.on_commit(lambda: limits.promote_next(job))
    return True


def pause(queue: str) -> bool:
    """No job of the queue starts after this. Running ones go on, and so does enqueueing."""
    _, paused = PausedQueue.objects.get_or_create(name=queue_name(queue))
    if paused:
        transaction.on_commit(lambda: events.paused(queue=queue))
    return paused


def resume(queue: str) -> bool:
    resumed, _ = PausedQueue.objects.filter(name=queue_name(queue)).delete()
    if resumed:
        transaction.on_commit(lambda: events.resumed(queue=queue))
    return bool(resumed)


def _locked(job_id: UUID, states: tuple[State, ...], condition: Condition | None) -> Job | None:
    # The weaker lock, which does not wait for a running atomic job to end.
    job = Job.objects.select_for_update(no_key=True).filter(id=job_id, state__in=states).first()
    return job if job and (condition is None or condition(job)) else None
