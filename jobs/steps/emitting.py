"""Events, and how they reach the steps that wait for them.

Emitting only stores the event, so a worker never waits for the caller's transaction. After the commit the
event is announced: its value is copied into each waiting step, and the step's job is queued. If the process
dies first, a worker's next poll does that.
"""

from contextlib import suppress
from typing import Any

from django.db import Error, transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from jobs import events
from jobs.definition.options import key_text
from jobs.errors import JobError
from jobs.models import Event, Job, State, Step
from jobs.models.steps import AWAITS_AN_EVENT
from jobs.sql import rows
from jobs.storage import stored_values, wakeups
from seawall import cancellation
from seawall.sql.transactions import LockTimeout, bounded_transaction, read_committed

BATCH = 500
MAX_BATCHES = 10  # In one poll, so that other maintenance gets its turn.
MAX_LOCK_WAIT = 0.05


def emit(name: str, value: Any) -> bool:
    try:
        stored = stored_values.encode(value)
    except ValueError as error:
        raise JobError(f"The event's value cannot be stored: {error}.") from None
    sql = f"""
        INSERT INTO {Event._meta.db_table} (name, stored_value, is_announced) VALUES (%s, %s, FALSE)
        ON CONFLICT DO NOTHING RETURNING name
    """
    with transaction.mark_for_rollback_on_error():
        is_new = bool(rows.fetch(sql, [key_text("event", name), stored]))
    if is_new:
        transaction.on_commit(lambda: _committed(name))
    return is_new


def announce_overdue() -> int:
    """Returns how many waits have ended."""
    ended = 0
    for name in list(
        Event.objects.filter(is_announced=False).order_by("name").values_list("name", flat=True)[:BATCH]
    ):
        with suppress(LockTimeout):
            while (count := _announce(name)) == BATCH and ended < BATCH * MAX_BATCHES:
                ended += count
            ended += count
    return ended


def receive(step: Step) -> bool:
    """Give a waiting step its event if that is there. Returns whether the wait has ended."""
    if event := Event.objects.filter(name=step.name).first():
        with read_committed():
            _in_time_for(event).filter(id=step.id).update(finished_at=Now(), stored_result=event.stored_value)
    step.refresh_from_db(fields=["finished_at", "timed_out", "stored_result"])
    return step.finished_at is not None


def time_out(step: Step) -> None:
    """An event may get there first. Either way the outcome stands for every later run."""
    with read_committed():
        Step.objects.filter(id=step.id, finished_at=None).update(finished_at=Now(), timed_out=True)
    step.refresh_from_db(fields=["finished_at", "timed_out", "stored_result"])


def _committed(name: str) -> None:
    events.emitted(event=name)
    # The event is stored, so its caller must not be told of a failure or a timeout.
    with suppress(Error), cancellation.shield():
        _announce(name)


def _announce(name: str) -> int:
    with bounded_transaction(index_scans=True, lock_timeout=MAX_LOCK_WAIT):
        event = (
            Event.objects.select_for_update(skip_locked=True).filter(name=name, is_announced=False).first()
        )
        if event is None:
            return 0
        waiting = dict(_in_time_for(event).order_by().values_list("id", "job_id")[:BATCH])
        if waiting:
            # A job that is being suspended holds this lock while it looks at its step once more.
            locked = Job.objects.filter(id__in=waiting.values()).select_for_update(no_key=True).order_by("id")
            asleep = [
                job for job in locked.only("state", "queue", "priority") if job.state == State.SCHEDULED
            ]
            _in_time_for(event).filter(id__in=waiting).update(
                finished_at=Now(), stored_result=event.stored_value
            )
            Job.objects.filter(id__in=[job.id for job in asleep]).update(
                state=State.QUEUED, run_at=Now(), queued_at=Now()
            )
            transaction.on_commit(lambda: wakeups.send_for(asleep))
        if len(waiting) < BATCH:
            Event.objects.filter(name=name).update(is_announced=True)
    return len(waiting)


def _in_time_for(event: Event) -> QuerySet[Step]:
    return Step.objects.filter(AWAITS_AN_EVENT, name=event.name, wake_at__gte=event.emitted_at)
