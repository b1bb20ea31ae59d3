"""Turns due schedules into jobs, once for each tick, however many beats there are.

A beat locks the row, reads it again, and commits the job together with the row's next run.
"""

from datetime import datetime
from functools import partial

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Q, QuerySet

from jobs.definition.registry import JobDefinition, find
from jobs.errors import JobError, summary
from jobs.models import Job, Schedule
from jobs.schedules import events
from jobs.schedules.declaring import is_declared
from jobs.schedules.errors import ScheduleConflict
from jobs.schedules.timing import GRACE, SKIP
from jobs.states import ENDED
from jobs.storage.enqueueing import store
from seawall.sql import clock
from seawall.sql.transactions import bounded_transaction


class NotInThisCode(ScheduleConflict):
    """During a deploy, a process with other code may still know it."""


def fire_due(*, broken_too: bool = True) -> int:
    """Returns the number of jobs enqueued."""
    now = clock.now()
    fired = 0
    due = _due(now) if broken_too else _due(now).filter(error="")
    for schedule in due.order_by("next_run_at"):
        try:
            while fire(schedule, now):
                fired += 1
                if not schedule.owed:
                    break
        except (OperationalError, InterfaceError):
            raise  # The database has failed, and not this schedule.
        except NotInThisCode as error:
            if schedule.next_run_at and now - schedule.next_run_at > GRACE:  # No other beat took it.
                _note_broken(schedule, error)
        except Exception as error:
            _note_broken(schedule, error)
    return fired


def fire(schedule: Schedule, now: datetime) -> bool:
    """Enqueue one job at most, and bring `schedule.owed` up to date. False if another beat was first."""
    # Check what needs no lock first, because on SQLite the lock stops every writer.
    definition_of(schedule)
    if not _has_tick(schedule, now) and would_overlap(schedule):
        return False
    with bounded_transaction():
        # Skipping, so that a beat frozen on one row holds up no other schedule.
        row = _due(now).filter(id=schedule.id).select_for_update(skip_locked=True).first()
        if row is None:
            return False
        held_back = would_overlap(row)
        _take_ticks(row, now, held_back)
        if runs := row.owed > 0 and not held_back:
            row.owed -= 1
            enqueue(row, now)
        row.error = ""
        row.save(update_fields=["next_run_at", "owed", "error"])
    schedule.owed = row.owed
    return runs


def enqueue(schedule: Schedule, now: datetime) -> Job:
    """The caller holds the row's lock."""
    definition = definition_of(schedule)
    job = store(definition, schedule.stored_arguments, definition.options)
    schedule.last_run_at, schedule.last_job_id = now, job.id
    schedule.save(update_fields=["last_run_at", "last_job_id"])
    transaction.on_commit(partial(events.fired, schedule=schedule.name, job=job.name, id=job.id))
    return job


def would_overlap(schedule: Schedule) -> bool:
    if schedule.overlap != SKIP or schedule.last_job_id is None:
        return False
    return Job.objects.filter(id=schedule.last_job_id).exclude(state__in=ENDED).exists()


def definition_of(schedule: Schedule) -> JobDefinition:
    """Raises if the code has changed so that the schedule's job could not run."""
    if schedule.declared and not is_declared(schedule.name):
        raise NotInThisCode(f"The code no longer declares the schedule {schedule.name}. It can be deleted.")
    if (definition := find(schedule.job_name)) is None:
        raise NotInThisCode(f"The code has no job named {schedule.job_name}.")
    definition.arguments.decode(schedule.stored_arguments)
    return definition


def _due(now: datetime) -> QuerySet[Schedule]:
    return Schedule.objects.filter(Q(next_run_at__lte=now) | Q(owed__gt=0), paused=False)


def _has_tick(schedule: Schedule, now: datetime) -> bool:
    return schedule.next_run_at is not None and schedule.next_run_at <= now


def _take_ticks(schedule: Schedule, now: datetime, held_back: bool) -> None:
    """Move the next run past `now`, and add what the ticks until then give to `owed`."""
    if (due := schedule.next_run_at) is None or due > now:
        return
    timing, names = schedule.timing, {"schedule": schedule.name, "job": schedule.job_name}
    schedule.next_run_at = timing.next_after(now, due)
    if held_back:
        transaction.on_commit(partial(events.overlapped, None, id=schedule.last_job_id, **names))
        return
    runs = timing.runs_for(due, now)
    schedule.owed = min(schedule.owed + runs, timing.max_runs)
    if now - due > GRACE or timing.next_after(due) != schedule.next_run_at:
        transaction.on_commit(partial(events.missed, None, since=due, runs=runs, **names))


def _note_broken(schedule: Schedule, error: Exception) -> None:
    expected = isinstance(error, JobError)
    text = str(error) if expected else summary(error)
    if text == schedule.error:
        return
    # Not if the row has moved on since it was read, and without waiting for whoever holds it.
    unchanged = Schedule.objects.filter(
        id=schedule.id,
        next_run_at=schedule.next_run_at,
        stored_arguments=schedule.stored_arguments,
        error=schedule.error,
    )
    with bounded_transaction():
        noted = unchanged.select_for_update(skip_locked=True).exists() and unchanged.update(error=text)
    if noted:
        events.broken(None if expected else error, schedule=schedule.name, job=schedule.job_name, error=text)
