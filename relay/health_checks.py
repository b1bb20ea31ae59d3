"""The relay's health check. It is not critical, because deliveries wait safely in the database."""

from relay.config import config
from relay.deliveries import stalls
from seawall.health_checks import CheckFailed, check


def deliveries() -> None:
    if stalled := stalls.find():
        raise CheckFailed(f"{stalls.describe(stalled)}. {stalls.ADVICE}")


def declare() -> None:
    if any(upstream.relay for upstream in config().upstreams.values()):
        check("deliveries", critical=False, good_for=5)(deliveries)
