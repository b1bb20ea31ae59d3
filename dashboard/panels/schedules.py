from jobs.models import Schedule, ScheduleState
from seawall.formatting import plural, span
from seawall.panels import Figure, Gauge, Level, Panel, Trouble, admin_url, word
from seawall.sql import clock
from seawall.telemetry.series import Counts

SHOWN = 5
LATE_AFTER = 60  # Seconds.


def panel(recent: Counts | None) -> Panel:
    found = Panel(
        admin_url("seawall_jobs_schedule_changelist"),
        empty='No schedule is active. Give a job `cron="0 2 * * *"`, or add one under Schedules.',
    )
    now = clock.now()
    overdue = 0.0
    active = Schedule.objects.in_state(ScheduleState.ACTIVE)
    if (total := active.count()) > SHOWN:
        found.note = f"The next {SHOWN} of {total:,} active schedules."
    for schedule in active.order_by("next_run_at")[:SHOWN]:
        assert schedule.next_run_at is not None
        left = (schedule.next_run_at - now).total_seconds()
        overdue = max(overdue, -left)
        late = left <= -LATE_AFTER
        text = f"{span(-left)} late" if late else f"in {span(round(left))}" if left >= 1 else "now"
        found.rows.append(
            {
                "schedule": word(schedule.name, admin_url("seawall_jobs_schedule_change", schedule.pk)),
                "when": word(schedule.when),
                "next run": Figure(
                    schedule.next_run_at.isoformat(), text, level=Level.WARNING if late else None
                ),
            }
        )
    if overdue >= LATE_AFTER:
        advice = "Schedules fire only while `celery -A project beat` runs."
        text = f"A schedule is {span(overdue)} late"
        found.troubles.append(Trouble(Level.WARNING, "late", text, advice, found.url))
    if broken := Schedule.objects.in_state(ScheduleState.BROKEN).count():
        url = admin_url("seawall_jobs_schedule_changelist", state=ScheduleState.BROKEN)
        text, advice = f"{plural(broken, 'schedule')} cannot fire", "Each one's page says why."
        found.troubles.append(Trouble(Level.WARNING, "broken", text, advice, url))
    found.gauges = [
        Gauge("schedules_broken", "Schedules that are due and cannot fire.", broken),
        Gauge("schedules_overdue_seconds", "How long the latest schedule is overdue.", overdue),
    ]
    return found
