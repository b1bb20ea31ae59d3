import logging

from seawall.telemetry.events import Event

failing = Event(
    "health.failing", "The check {check} is {status}: {detail}", logging.WARNING, ("check", "status")
)
recovered = Event("health.recovered", "The check {check} is Healthy again", labels=("check",))
