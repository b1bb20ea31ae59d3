from typing import Any

from outbound import operations
from outbound.breaker.circuits import circuits
from outbound.operator_overrides import Mode
from seawall.config import config
from seawall.health_checks import CheckFailed, check


@check("breakers", critical=False)
def breakers() -> None:
    if not config().upstreams:
        return
    refusing = [
        upstream["name"] + _note(upstream)
        for upstream in operations.upstreams()
        if upstream["mode"] != Mode.OBSERVE_ONLY
        # Without Redis, each process has only its own circuits.
        and (upstream["circuit"] == "open" or circuits().is_open(upstream["name"]))
    ]
    if refusing:
        raise CheckFailed(f"Calls are refused by an open circuit: {', '.join(refusing)}.")


def _note(upstream: dict[str, Any]) -> str:
    if upstream["mode"] == Mode.FORCED_OPEN:
        return " (by an operator)"
    return " (a fallback takes them)" if operations.has_fallback_left(upstream) else ""
