"""Checks what an operator wrote, and puts it on a schedule that is not saved yet."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime
from difflib import get_close_matches
from typing import Any, TypedDict

from jobs.definition.options import identifier
from jobs.definition.registry import find, registry
from jobs.errors import JobError
from jobs.models import Schedule
from jobs.schedules.errors import BadSchedule
from jobs.schedules.timing import Timing
from seawall.config.values import DurationLike
from seawall.formatting import one_line
from seawall.interfaces.json_input import json_object


class TimingFields(TypedDict, total=False):
    """What is left out stays as it is. None, or empty text, is the default."""

    cron: str | None
    every: DurationLike | None
    timezone: str | None
    misfire: str | int | None
    overlap: str | None
    exclude: Iterable[date | str] | None


class Fields(TimingFields, total=False):
    job: str
    arguments: Mapping[str, Any] | None


def new(name: str) -> Schedule:
    try:
        return Schedule(name=identifier("name", name.strip(), max_length=200))
    except JobError as error:
        raise BadSchedule("name", str(error)) from None


def read_arguments(text: str) -> dict[str, Any]:
    try:
        return json_object(text)
    except ValueError as error:
        raise BadSchedule("arguments", str(error)) from None


def apply(schedule: Schedule, fields: Fields, now: datetime) -> None:
    if unknown := sorted(fields.keys() - Fields.__optional_keys__):
        raise BadSchedule(unknown[0], f"A schedule has no `{unknown[0]}` to set.")
    if not schedule.job_name or fields.keys() & {"job", "arguments"}:
        _set_call(schedule, fields.get("job", schedule.job_name), fields.get("arguments", schedule.arguments))
    set_timing(schedule, fields, now)
    schedule.error = ""


def set_timing(schedule: Schedule, fields: TimingFields, now: datetime) -> None:
    chosen: dict[str, Any] = {name: getattr(schedule, name) for name in TimingFields.__optional_keys__}
    given = {name: value for name, value in fields.items() if name in chosen}
    if any(not _is_blank(given.get(name)) for name in ("cron", "every")):
        chosen |= {"cron": None, "every": None}  # Either takes the other's place.
    chosen = {name: value for name, value in (chosen | given).items() if not _is_blank(value)}
    if not chosen.keys() & {"cron", "every"}:
        raise BadSchedule("cron", "Give `cron` or `every`.")
    timing = Timing.declared(**chosen)
    assert timing is not None
    had_finished = schedule.pk is not None and schedule.next_run_at is None
    schedule.set_timing(timing, now)
    if schedule.next_run_at is None and not had_finished:
        raise BadSchedule("cron", "It would never run: each of its times is past or excluded.")


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _set_call(schedule: Schedule, job: str, arguments: object) -> None:
    if (definition := find(job.strip())) is None:
        close = get_close_matches(job.strip().lower()[:200], registry, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise BadSchedule("job", f"No job is named {job!r:.60}.{hint}")
    if not isinstance(arguments, Mapping | None):
        raise BadSchedule("arguments", 'Give the arguments by name, in an object such as {"order_id": 7}.')
    try:
        schedule.stored_arguments = definition.arguments.encode_named(arguments or {})
    except JobError as error:
        raise BadSchedule("arguments", one_line(str(error))) from None
    schedule.job_name = definition.name
