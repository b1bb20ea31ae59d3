from argparse import ArgumentTypeError
from dataclasses import asdict
from functools import partial
from typing import Any

from django.core.management.base import CommandParser

from health import remote
from health.dependencies import Running
from health.reports import Report
from health.results import Status
from health.runner import CheckRunner
from seawall.config import config
from seawall.formatting import one_line
from seawall.health_checks import Check, registered
from seawall.interfaces.commands import Reporting
from seawall.lifecycle import exits

NETWORK_ALLOWANCE = 1


class Command(Reporting):
    help = "Run the health checks. Exits with 0 if the site is Healthy or Degraded, and with 1 if not."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        target = parser.add_mutually_exclusive_group()
        target.add_argument("--url", type=_url, help="ask the web process at this address instead")
        target.add_argument(
            "--process",
            type=str.lower,
            choices=["worker", "beat", "services"],
            help="check only that such a process is alive on this host",
        )
        super().add_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        runner = CheckRunner(log_changes=False)
        report = Report.of(runner.run(_checks(options["url"], options["process"])))
        status, results = report.status, report.checks
        if options["json"]:
            self.report(asdict(report), as_json=True)
        else:
            self.stdout.write(status)
            width = max((len(result.name) for result in results), default=0)
            for result in results:
                line = f"  {result.name:{width}}  {result.status:9}  {one_line(result.detail)}"
                self.stdout.write(line.rstrip())
        # A normal exit would wait for a hung async check's threads. Under `call_command` the process belongs
        # to the caller, so it must not be ended.
        if runner.busy and self._called_from_command_line:  # type: ignore[attr-defined]
            exits.at_once(int(status is Status.UNHEALTHY))
        if status is Status.UNHEALTHY:
            raise SystemExit(1)


def _checks(url: str | None, process: str | None) -> list[Check]:
    if url:
        longest = max(check.timeout or config().health.timeout for check in registered.values())
        return [Check("web", partial(remote.check, url), frozenset(), longest + NETWORK_ALLOWANCE, True)]
    if process:
        return [Check(process, Running(process, here=True), frozenset(), None, True)]
    return list(registered.values())


def _url(text: str) -> str:
    try:
        return remote.probe_url(text)
    except ValueError:
        raise ArgumentTypeError("write an address such as http://127.0.0.1:8000") from None
