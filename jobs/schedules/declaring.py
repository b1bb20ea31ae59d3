"""Keeps a row for each schedule that is declared in code. It has the name of its job."""

from django.db import InterfaceError, OperationalError

from jobs.definition.registry import find, registry
from jobs.errors import summary
from jobs.models import Schedule
from jobs.schedules import events
from jobs.schedules.timing import Timing
from seawall.sql import clock
from seawall.sql.transactions import bounded_transaction


def is_declared(name: str) -> bool:
    """Whether this process's code declares it. During a deploy, other processes may differ."""
    return name in registry and registry[name].timing is not None


def declare(*, replace: bool) -> None:
    """Add the missing rows. With `replace`, also change and delete rows to match this process's code.

    A beat replaces only when it starts, so that old and new code do not take turns during a deploy.
    """
    timings = {name: definition.timing for name, definition in registry.items() if definition.timing}
    if replace:
        _follow_renames(set(timings))
        # A paused one stays, or rolling a deploy back and forth would resume it.
        Schedule.objects.filter(declared=True, paused=False).exclude(name__in=timings).delete()
    present = set(Schedule.objects.filter(declared=True).values_list("name", flat=True))
    for name in sorted(timings if replace else timings.keys() - present):
        try:
            _declare(name, timings[name], replace)
        except (OperationalError, InterfaceError):
            raise  # The database has failed, and not this schedule.
        except Exception as error:
            events.broken(error, schedule=name, job=name, error=summary(error))


def _declare(name: str, timing: Timing, replace: bool) -> None:
    with bounded_transaction():
        schedule, created = Schedule.objects.select_for_update().get_or_create(
            name=name, defaults={"job_name": name, "declared": True}
        )
        if not schedule.declared:
            events.shadowed(job=name)
        elif created or replace:
            schedule.set_timing(timing, clock.now())
            schedule.error = ""
            schedule.save()


def _follow_renames(names: set[str]) -> None:
    """A job that has its old name as an alias keeps its schedule's pause and next run."""
    for old in Schedule.objects.filter(declared=True).exclude(name__in=names).values_list("name", flat=True):
        new = definition.name if (definition := find(old)) else None
        if new in names and not Schedule.objects.filter(name=new).exists():
            Schedule.objects.filter(name=old).update(name=new, job_name=new)
