import json
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from django.core.management import CommandError

from jobs.api.schedule_serializers import ScheduleSerializer
from jobs.models import Schedule
from jobs.models.schedule import Schedules, ScheduleState
from jobs.schedules import declaring, drafts, operations
from seawall.interfaces.commands import VerbCommand


class Command(VerbCommand):
    help = "Look at the schedules and change them. Running beats follow at once."

    def add_verbs(self) -> None:
        _add_filters(self.verb(self.list))
        self.verb(self.show).add_argument("name", help="the schedule's name")
        for verb in (self.create, self.update):
            parser = self.verb(verb)
            parser.add_argument("name", help="the schedule's name")
            parser.add_argument("--job", default=SUPPRESS, required=verb == self.create, help="a job's name")
            parser.add_argument("--arguments", default=SUPPRESS, help='JSON, such as {"order_id": 7}')
            _add_timing(parser)
            if verb == self.create:
                parser.add_argument("--paused", action="store_true", help="create it paused")
        for bulk in (self.delete, self.pause, self.resume, self.run):
            parser = self.verb(bulk)
            parser.add_argument("names", nargs="*", metavar="name", help="the schedules' names")
            parser.add_argument("--all", dest="everything", action="store_true", help="every schedule")
            _add_filters(parser)
        parser = self.verb(self.preview)
        parser.add_argument("name", nargs="?", help="a schedule; or give --cron or --every")
        parser.add_argument("--count", type=int, default=operations.PREVIEWED, help="how many runs")
        _add_timing(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        declaring.declare(replace=False)  # So that one can be paused before any beat has run it.
        super().handle(*args, **options)

    def list(self, **options: Any) -> Any:
        """Show the schedules."""
        schedules = _filtered(options)
        if options["json"]:
            return [ScheduleSerializer(schedule).data for schedule in schedules]
        return [
            {
                "name": schedule.name,
                "job": schedule.job_name,
                "state": schedule.state,
                "when": schedule.when,
                "next run": schedule.runs_next_at,
                "declared": schedule.declared,
            }
            for schedule in schedules
        ]

    def show(self, name: str, **options: Any) -> Any:
        """Show one schedule."""
        return _described(operations.get(name), options)

    def create(self, name: str, paused: bool, **options: Any) -> Any:
        """Add a schedule for a registered job."""
        schedule = operations.create(name, actor=self.actor, paused=paused, **_fields(options))
        return _described(schedule, options)

    def update(self, name: str, **options: Any) -> Any:
        """Change what is given. An empty value brings back the default."""
        if not (fields := _fields(options)):
            raise CommandError("Give something to change, such as --cron.")
        return _described(operations.update(name, actor=self.actor, **fields), options)

    def delete(self, **options: Any) -> Any:
        """Delete schedules. Their jobs stay."""
        return self._each(operations.delete, **options)

    def pause(self, **options: Any) -> Any:
        """Fire no tick until resumed, whatever is deployed meanwhile."""
        return self._each(operations.pause, **options)

    def resume(self, **options: Any) -> Any:
        """Go on from the next tick."""
        return self._each(operations.resume, **options)

    def run(self, **options: Any) -> Any:
        """Enqueue each schedule's job now."""
        return self._each(operations.run, **options)

    def preview(self, name: str | None, count: int, **options: Any) -> Any:
        """Show the next runs of a schedule, or of an expression."""
        fields = _fields(options)
        if bool(name) == bool(fields):
            raise CommandError("Give either a schedule's name, or --cron or --every.")
        if name:
            runs = operations.preview(operations.get(name), count)
        else:
            runs = operations.preview_timing(count, **fields)
        if options["json"]:
            return {"next_runs": [run.isoformat() for run in runs]}
        return "\n".join(f"{run:%a} {run.isoformat(' ', 'seconds')}" for run in runs) or "No run is left."

    def _each(
        self, operation: Callable[..., object], names: Sequence[str], everything: bool, **options: Any
    ) -> Any:
        filtered = any(options[name] for name in ("job", "state", "search", "declared"))
        if bool(names) == (everything or filtered):
            raise CommandError("Give either names, or filters such as --job, or --all.")
        chosen = names or _filtered(options).values_list("name", flat=True)
        tally = operations.each(operation, chosen, actor=self.actor)
        result = asdict(tally) if options["json"] else {"done": tally.done}
        if not tally.refused:
            return result
        if tally.done or options["json"]:
            self.report(result, options["json"])
        raise CommandError("\n".join(tally.refused.values()))


def _add_filters(parser: ArgumentParser) -> None:
    parser.add_argument("--job", help="only those of this job")
    parser.add_argument(
        "--state", type=str.lower, choices=ScheduleState.values, help="only schedules in this state"
    )
    parser.add_argument("--search", help="only those with this in their name, or in their job's")
    parser.add_argument("--declared", type=str.lower, choices=["yes", "no"], help="in code")


def _filtered(options: dict[str, Any]) -> Schedules:
    schedules: Schedules = Schedule.objects.all()
    if options["job"]:
        schedules = schedules.of_job(options["job"])
    if options["state"]:
        schedules = schedules.in_state(options["state"])
    if options["search"]:
        schedules = schedules.containing(options["search"])
    if options["declared"]:
        schedules = schedules.filter(declared=options["declared"] == "yes")
    return schedules


def _add_timing(parser: ArgumentParser) -> None:
    for name, text in {
        "cron": 'in quotes, such as "0 2 * * *"',
        "every": "an interval, such as 90s or 1h30m",
        "timezone": "such as Europe/Paris (default: TIME_ZONE)",
        "misfire": "skip, once (default), or how many missed ticks to catch up",
        "overlap": "skip, or allow (default)",
    }.items():
        parser.add_argument(f"--{name}", default=SUPPRESS, help=text)
    parser.add_argument(
        "--exclude", default=SUPPRESS, action="append", help="dates, or ranges such as 2030-12-24..2031-01-01"
    )


def _fields(options: dict[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in options.items() if name in drafts.Fields.__optional_keys__}
    if "arguments" in fields:
        fields["arguments"] = drafts.read_arguments(fields["arguments"])
    return fields


def _described(schedule: Schedule, options: dict[str, Any]) -> dict[str, Any]:
    fields = dict(ScheduleSerializer(schedule).data)
    if options["json"]:
        return fields
    return fields | {
        "arguments": json.dumps(schedule.arguments, ensure_ascii=False),
        "error": schedule.error or None,
    }
