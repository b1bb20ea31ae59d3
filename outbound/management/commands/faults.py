from typing import Any

from django.core.management import CommandError

from outbound import operations
from seawall.config.values import seconds
from seawall.interfaces.commands import VerbCommand


class Command(VerbCommand):
    help = "Rehearse an upstream's failure in the running processes. It needs allow_faults = true."

    def add_verbs(self) -> None:
        parser = self.verb(self.set)
        parser.add_argument("name", help="the upstream")
        parser.add_argument("--latency", help="wait this long first, such as 2s or 11s..15s")
        parser.add_argument("--status", type=int, help="answer with this status, and make no real call")
        parser.add_argument(
            "--reset", action="store_true", help="reset the connection, and make no real call"
        )
        parser.add_argument("--slow-body", metavar="DURATION", help="make the body take this much longer")
        parser.add_argument("--rate", default="1", help="the share of attempts, such as 0.3 (default: all)")
        parser.add_argument("--for", dest="duration", default="5m", help="how long it lasts (default: 5m)")
        self.verb(self.list)
        self.verb(self.clear).add_argument("name", nargs="?", help="the upstream (default: all)")

    def set(self, name: str, duration: str, **options: Any) -> Any:
        """Inject a fault, in place of any that the upstream has."""
        try:
            length = seconds(duration)
        except ValueError as error:
            raise CommandError(f"--for: {error}") from None
        fault = {key: options[key] for key in ("latency", "status", "reset", "slow_body", "rate")}
        return operations.set_fault(name, fault, length, self.actor)

    def list(self, **_: Any) -> Any:
        """Show the faults in force, and their seconds left."""
        columns = ("name", "fault", "fault_ends_in")
        return [{key: row[key] for key in columns} for row in operations.upstreams() if row["fault"]]

    def clear(self, name: str | None, **_: Any) -> Any:
        """End faults now."""
        names = [name] if name else [row["name"] for row in self.list()]
        for each in names:
            operations.clear_fault(each, self.actor)
        return {"cleared": names}
