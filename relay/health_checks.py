"""The relay's health check. It is not critical, because deliveries wait safely in the database."""

from relay.config import config
from relay.deliveries import stalls
from relay.webhooks import overview as webhooks
from seawall.health_checks import CheckFailed, check


def deliveries() -> None:
    if stalled := stalls.find():
        raise CheckFailed(f"{stalls.describe(stalled)}. {stalls.ADVICE}")
    if any(wait.is_stalled for wait in webhooks.waits()):
        raise CheckFailed(f"{webhooks.NOT_MOVING}. {stalls.ADVICE}")


def declare() -> None:
    sends_webhooks = config().webhooks.endpoints.model_fields_set
    if sends_webhooks or any(upstream.relay for upstream in config().upstreams.values()):
        check("deliveries", critical=False, good_for=5)(deliveries)
