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
        upstream["name"] + (" (by an operator)" if upstream["mode"] == Mode.FORCED_OPEN else "")
        for upstream in operations.upstreams()
        if upstream["mode"] != Mode.OBSERVE_ONLY
        # Without Redis, each process has only its own circuits.
        and (upstream["circuit"] == "open" or circuits().is_open(upstream["name"]))
    ]
    if refusing:
        raise CheckFailed(f"Calls are refused by an open circuit: {', '.join(refusing)}.")
