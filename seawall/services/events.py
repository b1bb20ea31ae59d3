import logging

from seawall.telemetry.events import Event

_BY_NAME = ("service",)

warmed_up = Event("services.warmed_up", "Warm-up {name} took {seconds:.2f} s")
warm_up_failed = Event("services.warm_up_failed", "Warm-up {name} failed: {error}. {then}", logging.ERROR)
warm_up_stuck = Event(
    "services.warm_up_stuck", "Warm-up {name} is stuck in a call that its timeout cannot stop", logging.ERROR
)
started = Event("services.started", "Started {service}")
stopped = Event("services.stopped", "Stopped {service}")
ticked = Event(
    "services.ticked", "A tick of {service} took {seconds:.3f} s", logging.DEBUG, _BY_NAME, timed_by=_BY_NAME
)
failed = Event("services.failed", "A tick of {service} failed: {error}", logging.ERROR, _BY_NAME)
died = Event("services.died", "{service} died: {error}. {then}", logging.ERROR, _BY_NAME)
failed_to_stop = Event("services.failed_to_stop", "{service} failed as it stopped: {error}", logging.ERROR)
lease_taken = Event("services.lease_taken", "This process now runs the singleton {service}", labels=_BY_NAME)
lease_lost = Event(
    "services.lease_lost", "Cancelling {service}, whose lease {why}", logging.WARNING, _BY_NAME
)
lease_unreachable = Event(
    "services.lease_unreachable", "Cannot reach the lease of {service}: {error}", logging.WARNING
)
items_lost = Event(
    "services.items_lost", "The channel of {service} still held {count} items, which are lost", logging.ERROR
)
unannounced = Event(
    "services.unannounced", "Cannot tell other processes that services run here: {error}", logging.WARNING
)
