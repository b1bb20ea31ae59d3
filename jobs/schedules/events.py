from logging import ERROR, WARNING

from seawall.telemetry.events import Event

_BY_JOB = ("job",)  # Not by schedule: operators choose those names.

fired = Event("jobs.schedule_fired", "Schedule {schedule} enqueued {job} {id}", labels=_BY_JOB)
missed = Event(
    "jobs.schedule_missed",
    "Schedule {schedule} was not fired in time from {since} on; it now runs {runs} of those ticks",
    WARNING,
    _BY_JOB,
)
overlapped = Event(
    "jobs.schedule_overlapped", "Schedule {schedule} skips a tick: job {id} has not ended", labels=_BY_JOB
)
broken = Event("jobs.schedule_broken", "Schedule {schedule} cannot fire: {error}", ERROR, _BY_JOB)
shadowed = Event(
    "jobs.schedule_shadowed",
    "The schedule that {job} declares is not in use: an operator's has its name. Delete that one",
    ERROR,
    _BY_JOB,
)
