"""What can be done to schedules. The admin, the REST API and the command all call these.

Each joins the caller's transaction. `actor` is who the audit record names.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Unpack

from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from jobs.errors import JobError
from jobs.models import Job, Schedule
from jobs.schedules import drafts, firing
from jobs.schedules.declaring import is_declared
from jobs.schedules.drafts import Fields, TimingFields
from jobs.schedules.errors import BadSchedule, ScheduleConflict, UnknownSchedule
from seawall import operators
from seawall.sql import clock
from seawall.sql.transactions import bounded_transaction

__all__ = ["create", "delete", "pause", "resume", "run", "update"]

MAX_SCHEDULES = 10_000
MAX_PREVIEWED = 100
PREVIEWED = 5


def get(name: str) -> Schedule:
    return _one(Schedule.objects.all(), name)


def draft(name: str, **fields: Unpack[Fields]) -> Schedule:
    """The schedule that `create` would save."""
    schedule = drafts.new(name)
    if is_declared(schedule.name) or Schedule.objects.filter(name=schedule.name).exists():
        raise _taken(schedule)
    drafts.apply(schedule, fields, clock.now())
    return schedule


def create(name: str, *, actor: str, paused: bool = False, **fields: Unpack[Fields]) -> Schedule:
    """It needs `job`, and `cron` or `every`."""
    schedule = draft(name, **fields)
    schedule.paused = paused
    if Schedule.objects.count() >= MAX_SCHEDULES:
        raise ScheduleConflict(f"There are {MAX_SCHEDULES} schedules, which is the limit. Delete one first.")
    with transaction.atomic():
        try:
            schedule.save(force_insert=True)
        except IntegrityError:
            raise _taken(schedule) from None
        operators.record(actor, "schedules.create", schedule.name)
    return schedule


def update(name: str, *, actor: str, **fields: Unpack[Fields]) -> Schedule:
    """Change the fields that are given."""
    with _locked(name) as schedule:
        if schedule.declared:
            raise _in_code(schedule)
        drafts.apply(schedule, fields, clock.now())
        schedule.save()
        operators.record(actor, "schedules.update", schedule.name)
    return schedule


def can_delete(schedule: Schedule) -> bool:
    return not (schedule.declared and is_declared(schedule.name))


def delete(name: str, *, actor: str) -> None:
    """The jobs that it has enqueued stay."""
    with _locked(name) as schedule:
        if not can_delete(schedule):
            raise _in_code(schedule)
        schedule.delete()
        operators.record(actor, "schedules.delete", schedule.name)


def pause(name: str, *, actor: str) -> Schedule:
    with _locked(name) as schedule:
        if not schedule.paused:
            schedule.paused, schedule.owed = True, 0
            schedule.save(update_fields=["paused", "owed"])
            operators.record(actor, "schedules.pause", schedule.name)
    return schedule


def resume(name: str, *, actor: str) -> Schedule:
    """The ticks of the pause were not missed, so none is made up for."""
    with _locked(name) as schedule:
        if schedule.paused:
            schedule.next_run_at = next(_coming(schedule), None)
            schedule.paused, schedule.error = False, ""
            schedule.save(update_fields=["paused", "next_run_at", "error"])
            operators.record(actor, "schedules.resume", schedule.name)
    return schedule


def run(name: str, *, actor: str) -> Job:
    """Enqueue its job now, even if it is paused. Its next run stays as it is."""
    with _locked(name) as schedule:
        if firing.would_overlap(schedule):
            raise ScheduleConflict(
                f"{schedule.name} allows no overlap, and its job {schedule.last_job_id} has not ended. "
                "Wait for that job, or cancel it."
            )
        job = firing.enqueue(schedule, clock.now())
        operators.record(actor, "schedules.run", schedule.name)
    return job


def preview(schedule: Schedule, count: int = PREVIEWED) -> list[datetime]:
    """Its coming ticks, in its time zone. For one that is paused, those it would have if resumed."""
    if not 1 <= count <= MAX_PREVIEWED:
        raise BadSchedule("count", f"`count` must be from 1 to {MAX_PREVIEWED}.")
    return [tick.astimezone(schedule.timing.zone) for tick in islice(_coming(schedule), count)]


def preview_timing(count: int = PREVIEWED, **fields: Unpack[TimingFields]) -> list[datetime]:
    """The ticks of a schedule that does not exist yet."""
    schedule = Schedule()
    drafts.set_timing(schedule, fields, clock.now())
    return preview(schedule, count)


@dataclass
class Tally:
    done: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # The reason, by name.


def each(operation: Callable[..., object], names: Iterable[str], *, actor: str) -> Tally:
    """Pause, resume, run or delete several. One that is refused does not stop the others."""
    tally = Tally()
    # In order, so that two callers whose transactions keep the locks cannot deadlock.
    for name in sorted({name.strip() for name in names}):
        try:
            operation(name, actor=actor)
        except JobError as error:
            tally.refused[name] = str(error)
        else:
            tally.done.append(name)
    return tally


def _coming(schedule: Schedule) -> Iterator[datetime]:
    timing, now, tick = schedule.timing, clock.now(), schedule.next_run_at
    try:
        timing.next_after(now)
    except (LookupError, ValueError) as error:
        raise ScheduleConflict(f"The times of {schedule.name} cannot be worked out: {error}") from None
    return timing.ticks_from(timing.next_after(now, tick) if tick and tick <= now else tick)


@contextmanager
def _locked(name: str) -> Iterator[Schedule]:
    with bounded_transaction():
        yield _one(Schedule.objects.select_for_update(), name)


def _one(schedules: QuerySet[Schedule], name: str) -> Schedule:
    name = name.strip()
    if name.isprintable() and (schedule := schedules.filter(name=name).first()):
        return schedule
    raise UnknownSchedule(f"No schedule is named {name!r:.80}.")


def _taken(schedule: Schedule) -> ScheduleConflict:
    return ScheduleConflict(f"A schedule named {schedule.name} exists already.")


def _in_code(schedule: Schedule) -> ScheduleConflict:
    return ScheduleConflict(f"{schedule.name} is declared in code. Change it there, or pause it.")
