import logging

from seawall.telemetry.events import Event

answered = Event(
    "inbound.answered",
    "{method} {path}: {status} in {seconds:.3f} s",
    logging.DEBUG,
    ("status",),
    timed_by=(),
)
# A flood of requests must not become a flood of log lines: `refused` counts, and `overloaded` warns.
refused = Event("inbound.refused", "Refused a request with {status}: {code}", logging.DEBUG, ("code",))
overloaded = Event("inbound.overloaded", "Answering 503 to requests: {cause}", logging.WARNING)
parked = Event("inbound.parked", "{method} {path} waits without a thread, to run again", logging.DEBUG)
cancelled = Event("inbound.cancelled", "Stopped {method} {path}: {reason}", logging.WARNING, ("reason",))
abandoned = Event("inbound.abandoned", "Stopped {method} {path}: the client left (499)")
limited = Event("inbound.limited", "{limit} turned a request away: {why}", logging.DEBUG, ("limit", "why"))
would_limit = Event(
    "inbound.would_limit", "{limit} would have made a request {fate}", labels=("limit", "fate")
)
replayed = Event("inbound.replayed", "Replayed the stored response of {method} {path}")
slow_reader = Event("inbound.slow_reader", "Cut off the response to {path}: the client reads too slowly")
failed = Event("inbound.failed", "Could not answer {method} {path}", logging.ERROR)
crowded = Event(
    "inbound.crowded",
    "{count} of {limit} connections are open, by server.max_connections and {descriptors} file descriptors",
    logging.WARNING,
)
