import signal
import time
from typing import Any

from django.core.management.base import CommandError, CommandParser

from seawall.interfaces.commands import Reporting
from seawall.interfaces.parsing import spelled_as
from seawall.lifecycle import current
from seawall.services import declarations
from seawall.services.declarations import Service
from seawall.services.heartbeat import Heartbeat
from seawall.services.listing import listing

POLL_EVERY = 0.05


class Command(Reporting):
    help = "Run the warm-ups, and then the services, without a web server, until SIGTERM or Ctrl+C."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("names", nargs="*", metavar="NAME", help="only these services")
        parser.add_argument("--list", action="store_true", help="show the services, and run nothing")
        super().add_arguments(parser)

    def handle(self, *args: Any, names: list[str], **options: Any) -> None:
        services = [_find(name) for name in names] or list(declarations.services.values())
        if options["list"] or options["json"]:
            self.report(listing(services), as_json=options["json"])
        elif not services:
            raise CommandError("There are no services. Declare one with @service in an app's services.py.")
        else:
            self.note(f"Running services: {', '.join(it.name for it in services)}")
            _run(services)


def _find(name: str) -> Service:
    if found := declarations.services.get(spelled_as(name, declarations.services)):
        return found
    known = ", ".join(declarations.services) or "none"
    raise CommandError(f"There is no service named {name!r}. Declared: {known}.")


def _run(services: list[Service]) -> None:
    told: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: told.append(number))
    lifecycle = current.start(services, has_port=False)
    heartbeat = Heartbeat(lifecycle.host)
    while not told:  # An endless wait could miss a signal that came just before it, or to another thread.
        time.sleep(POLL_EVERY)
    heartbeat.end()
    lifecycle.finish().result()
