import logging

from seawall.telemetry.events import Event

# A target can hold a secret in its query, so events name only the upstream and the delivery.
read = Event("relay.read", "A read of {upstream}: {result}", logging.DEBUG, labels=("upstream", "result"))
refused = Event(
    "relay.refused", "A request to {upstream} is refused: {why}", logging.DEBUG, labels=("upstream", "why")
)
proxied = Event(
    "relay.proxied", "A direct call to {upstream}: {result}", logging.DEBUG, labels=("upstream", "result")
)
stream_broken = Event("relay.stream_broken", "A streamed response was cut short. {error}", logging.WARNING)
header_dropped = Event(
    "relay.header_dropped", "The {direction} header {name} of {upstream} is not relayed.{note}"
)
stored = Event(
    "relay.delivery_stored", "Delivery {id} to {upstream} is stored", logging.DEBUG, labels=("upstream",)
)
attempted = Event(
    "relay.delivery_attempted",
    "Delivery {id} to {upstream}, attempt {number}: {outcome} ({result})",
    labels=("upstream", "outcome"),
)
postponed = Event(
    "relay.delivery_postponed",
    "Delivery {id} to {upstream} is postponed: {why}",
    logging.DEBUG,
    labels=("upstream", "why"),
)
delivered = Event("relay.delivered", "Delivery {id} to {upstream} is delivered", labels=("upstream",))
undelivered = Event(
    "relay.undelivered",
    "Delivery {id} to {upstream} ended as {state}: {detail}",
    logging.WARNING,
    labels=("upstream", "state"),
)
sender_failed = Event("relay.sender_failed", "The sender met {error}, and carries on", logging.ERROR)
unreadable = Event(
    "relay.delivery_unreadable",
    "Delivery {id} to {upstream} cannot be loaded or saved ({error}), so the sender goes on without it",
    logging.ERROR,
    labels=("upstream",),
)
pruned = Event("relay.deliveries_pruned", "Pruned {count} finished deliveries")

webhook_received = Event(
    "webhooks.received", "A webhook from {source}: {result}", logging.DEBUG, labels=("source", "result")
)
webhook_refused = Event(
    "webhooks.refused", "A request to the source {source} is refused: {why}", labels=("source", "why")
)
webhook_not_stored = Event(
    "webhooks.not_stored", "Cannot store a webhook from {source}: {why}", logging.ERROR
)
# No label names an endpoint, because a site may have any number of them.
published = Event("webhooks.published", "Message {id} is stored for {count} endpoints", logging.DEBUG)
message_attempted = Event(
    "webhooks.attempted",
    "Delivery {id} to an endpoint, attempt {number}: {outcome}",
    logging.DEBUG,
    ("outcome",),
)
endpoint_disabled = Event("webhooks.endpoint_disabled", "The endpoint {id} is disabled. {why}")
endpoint_unreadable = Event(
    "webhooks.endpoint_unreadable",
    "The endpoint {id} was encrypted with a former SECRET_KEY. Put that key in SECRET_KEY_FALLBACKS",
    logging.ERROR,
)
