from typing import Any

from outbound import operations
from seawall.interfaces.commands import VerbCommand


class Command(VerbCommand):
    help = "Show and override the circuit breakers of all processes."

    def add_verbs(self) -> None:
        self.verb(self.list)
        for method in (self.open, self.observe, self.reset):
            self.verb(method).add_argument("name", help="the upstream")

    def list(self, json: bool = False, **_: Any) -> Any:
        """Show each upstream's circuit, the calls and failures of its window, and its latest failure."""
        return [_row(each, json) for each in operations.upstreams()]

    def open(self, name: str, json: bool = False, **_: Any) -> Any:
        """Refuse every call to the upstream until it is reset."""
        return _row(operations.force_open(name, self.actor), json)

    def observe(self, name: str, json: bool = False, **_: Any) -> Any:
        """Let every call through until it is reset, and only report what the breaker would do."""
        return _row(operations.observe(name, self.actor), json)

    def reset(self, name: str, json: bool = False, **_: Any) -> Any:
        """Close the circuit, forget its counts, and let the breaker decide again."""
        return _row(operations.reset(name, self.actor), json)


def _row(upstream: dict[str, Any], json: bool) -> dict[str, Any]:
    if json:
        return upstream
    fallbacks = [f"{each['url']} ({each['circuit']})" for each in upstream["fallbacks"]]
    # A table has no room for the whole error, and `last_cause` says the same in short.
    return {
        name: value for name, value in upstream.items() if name not in ("last_error", "successes_in_a_row")
    } | {"fallbacks": fallbacks}
