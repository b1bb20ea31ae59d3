from datetime import timedelta

from django.apps import apps
from django.db.models import DateTimeField, F

from jobs import sidecars
from jobs.definition.registry import find
from jobs.models import Attempt, Event, HookCall, Job, Limiter, PausedQueue, Schedule, Step
from jobs.schedules.declaring import declare
from jobs.schedules.firing import fire_due
from seawall.config.values import DurationLike, seconds
from seawall.limits import rates
from seawall.sql import clock


class Clock:
    """Lets time pass for jobs and schedules. Make one for each test.

    Some statements use the database's own clock, so this moves the stored times back instead.
    `timezone.now()` does not change.
    """

    def __init__(self) -> None:
        self._passed = timedelta()

    def advance(self, duration: DurationLike) -> None:
        """Each schedule with a tick in that time enqueues one job. Call `drain` to run what is now due."""
        step = timedelta(seconds=seconds(duration))
        self._pass_for_jobs(step)
        for sidecar in sidecars.registry.values():
            sidecar.advance(step)
        self._pass_for_schedules(step)
        self._passed += step

    def _pass_for_jobs(self, step: timedelta) -> None:
        for model in (Job, Attempt, Step, Event, HookCall, Limiter, PausedQueue):
            times = [field.name for field in model._meta.fields if isinstance(field, DateTimeField)]
            model._default_manager.update(**{name: F(name) - step for name in times})
        for limiter in Limiter.objects.all():
            limiter.starts = rates.aged(limiter.starts, step.total_seconds())
            limiter.save(update_fields=["starts"])

    def _pass_for_schedules(self, step: timedelta) -> None:
        declare(replace=True)
        now, passed = clock.now(), self._passed + step
        upcoming = {}
        for schedule in Schedule.objects.filter(paused=False):
            if schedule.next_run_at is None or _is_housekeeping(schedule):
                continue
            # Cron ticks follow the simulated date, which the row does not store.
            tick = schedule.next_run_at + self._passed
            due = tick <= now + passed
            following = schedule.timing.next_after(now + passed, tick) if due else tick
            upcoming[schedule.id] = following and following - passed
            if due:  # On time, so that no misfire policy drops it.
                Schedule.objects.filter(id=schedule.id).update(next_run_at=now)
        fire_due()
        for schedule_id, next_run_at in upcoming.items():
            Schedule.objects.filter(id=schedule_id).update(next_run_at=next_run_at)


def _is_housekeeping(schedule: Schedule) -> bool:
    """Seawall's own schedules stand still, or their jobs would turn up in every test's counts."""
    definition = find(schedule.job_name)
    app = definition and apps.get_containing_app_config(definition.function.__module__)
    return bool(app and app.label.startswith("seawall"))
