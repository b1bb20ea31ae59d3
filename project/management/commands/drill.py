import time
from typing import Any

from django.core.management.base import CommandError, CommandParser

from project.drill import drills, reporting, runner
from project.drill.counts import DrillError
from seawall.interfaces.commands import Reporting


class Command(Reporting):
    help = "Run failures on private processes, with the usual Django recipe and with Seawall, and compare."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("names", nargs="*", metavar="NAME", help="the drills to run (all)")
        parser.add_argument("--list", action="store_true", help="name the drills, and run none")
        super().add_arguments(parser)

    def handle(self, *args: Any, names: list[str], json: bool, **options: Any) -> None:
        chosen = self._choose(names)
        if options["list"]:
            self.report([{"name": drill.name, "summary": drill.summary} for drill in chosen], json)
            return
        started, results = time.monotonic(), []
        self.note("Starting two sites in a temporary folder.")
        with runner.both_sides() as sides:
            for number, drill in enumerate(chosen, 1):
                self.note(f"[{number}/{len(chosen)}] {drill.name}: {drill.summary}")
                results.append(result := runner.run(drill, sides))
                if result.error:
                    self.note(result.error)
        seconds = time.monotonic() - started
        self.report(reporting.as_json(results, seconds) if json else reporting.as_table(results), json)
        if failed := [result.drill.name for result in results if not result.passed]:
            advice = "Drills that count against the clock need two idle cores."
            raise CommandError(f"Not passed: {', '.join(failed)}. {advice}")
        self.note(f"Seawall passed {len(results)} of {len(results)} in {seconds:.0f} s.")

    def _choose(self, names: list[str]) -> list[drills.Drill]:
        try:
            found = [
                drills.find(name) for text in names or drills.NAMES for name in text.strip(",").split(",")
            ]
        except DrillError as error:
            try:
                found = [drills.find(" ".join(names))]  # As in `seawall drill two beats`.
            except DrillError:
                raise CommandError(error, returncode=2) from None
        return list(dict.fromkeys(found))
