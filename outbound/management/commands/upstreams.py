from typing import Any

from outbound import operations
from seawall.interfaces.commands import VerbCommand


class Command(VerbCommand):
    help = "Show and steer the circuit breakers of all processes."

    def add_verbs(self) -> None:
        self.verb(self.list)
        for method in (self.open, self.observe, self.reset):
            self.verb(method).add_argument("name", help="the upstream")

    def list(self, **_: Any) -> Any:
        """Show each upstream's circuit, with the calls and failures of its breaker's window."""
        return operations.upstreams()

    def open(self, name: str, **_: Any) -> Any:
        """Refuse every call to the upstream until it is reset."""
        return operations.force_open(name, self.actor)

    def observe(self, name: str, **_: Any) -> Any:
        """Let every call through until it is reset, and only report what the breaker would do."""
        return operations.observe(name, self.actor)

    def reset(self, name: str, **_: Any) -> Any:
        """Close the circuit, forget its counts, and let the breaker decide again."""
        return operations.reset(name, self.actor)
