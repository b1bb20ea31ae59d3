from dataclasses import replace
from logging import DEBUG, INFO, WARNING

from seawall.telemetry.events import Event

attempted = Event(
    "outbound.attempted",
    "{method} {upstream} ({host}), attempt {attempt}: {result} in {seconds:.3f} s",
    INFO,
    labels=("upstream", "outcome"),
    timed_by=("upstream",),
)
failed = Event(
    "outbound.failed", "An attempt to call {upstream} failed: {cause}", DEBUG, labels=("upstream", "cause")
)
stream_failed = Event("outbound.stream_failed", "A streamed body from {upstream} failed: {result}", INFO)
refused = Event(
    "outbound.refused", "A call to {upstream} was not made: {why}", INFO, labels=("upstream", "why")
)
retry_denied = Event(
    "outbound.retry_denied", "The retry budget of {upstream} is spent", INFO, labels=("upstream",)
)
circuit_changed = Event(
    "outbound.circuit_changed",
    "The circuit of {circuit} is now {state}",
    WARNING,
    labels=("upstream", "state"),
)
hedged = Event("outbound.hedged", "A slow call to {upstream} was hedged", INFO, labels=("upstream",))
fault_injected = Event(
    "outbound.fault_injected", "Injected a fault into a call to {upstream}", WARNING, labels=("upstream",)
)
overrides_unread = Event(
    "outbound.steering_unread", "Cannot read operators' overrides ({error}); keeping the last ones", WARNING
)
token_unshared = Event(
    "outbound.token_unshared",
    "This process keeps its own OAuth token for {upstream}, and cannot share it: {why}",
    WARNING,
    labels=("upstream",),
)
# In a surge most calls are refused, which must not become a flood of log lines.
shed = replace(refused, level=DEBUG)
