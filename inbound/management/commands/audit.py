from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from inbound import audit
from inbound.audit import Kind
from seawall.interfaces.commands import Reporting


def _kinds(text: str) -> set[Kind]:
    names = text.lower().replace("_", "-").replace(",", " ").split()
    if unknown := set(names) - {"all", *Kind}:
        raise CommandError(f"--fail: {min(unknown)!r} is no kind of finding; use all, {', '.join(Kind)}.")
    return set(Kind) if "all" in names else set(map(Kind, names))


class Command(Reporting):
    help = "List views without their own deadline, and Django's cache middleware."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "paths", nargs="*", type=Path, metavar="path", help="the code (default: your apps)"
        )
        parser.add_argument(
            "--fail",
            nargs="?",
            const="all",
            default="",
            metavar="KINDS",
            help=f"exit 1 on any finding, or on these kinds, with commas between: {', '.join(Kind)}",
        )
        super().add_arguments(parser)

    def handle(self, *args: Any, paths: list[Path], fail: str, json: bool, **_: Any) -> None:
        failing = _kinds(fail)
        if missing := [path for path in map(Path, paths) if not path.exists()]:
            raise CommandError(f"{missing[0]} does not exist.")
        findings = list(audit.findings([Path(path).resolve() for path in paths]))
        self.report([finding._asdict() for finding in findings], as_json=json)
        if count := sum(finding.kind in failing for finding in findings):
            raise CommandError(f"The audit failed on {count} of its findings.")
