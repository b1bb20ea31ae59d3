from typing import Any

from outbound import operations
from outbound.config import config
from outbound.operating.operator_overrides import Mode
from seawall.health_checks import CheckFailed, check


@check("breakers", critical=False)
def breakers() -> None:
    refusing = [each["name"] + _note(each) for each in operations.refusing(config().upstreams)]
    if refusing:
        raise CheckFailed(f"Calls are refused by an open circuit: {', '.join(refusing)}.")


def _note(upstream: dict[str, Any]) -> str:
    if upstream["mode"] == Mode.FORCED_OPEN:
        return " (by an operator)"
    return " (a fallback takes them)" if operations.has_fallback_left(upstream) else ""
