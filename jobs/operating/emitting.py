"""An operator emits an event, with its audit record."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jobs import steps
from jobs.config import config
from jobs.definition.options import key_text
from jobs.models import Event, Job
from jobs.operating.selection import waiting_for
from seawall import operators
from seawall.formatting import plural, shorten, span, timestamp
from seawall.sql.transactions import bounded_transaction

MAX_COUNTED = 1000


@dataclass(frozen=True)
class Emitted:
    name: str
    value: Any  # The one that stands.
    emitted_at: datetime
    is_new: bool
    waiting_jobs: int

    def __str__(self) -> str:
        value = shorten(json.dumps(self.value, ensure_ascii=False), 200)
        if not self.is_new:
            when = timestamp(self.emitted_at)
            return (
                f"Nothing changed: the event {self.name} was emitted before, at {when}. "
                f"Its first value stands: {value}"
            )
        carried = "no value" if self.value is None else f"the value {value}"
        said = f"The event {self.name} is emitted, with {carried}."
        if self.waiting_jobs:
            return (
                f"{said} {plural(self.waiting_jobs, 'job', self.waiting_jobs >= MAX_COUNTED)} waited for it."
            )
        return f"{said} No job waits for it now. It is kept for {span(config().jobs.keep_events)}."


def emit(name: str, value: Any, actor: str) -> Emitted:
    """The record leaves out the value, which may hold a secret."""
    name = key_text("event", name.strip())
    with bounded_transaction():
        waiting = Job.objects.filter(waiting_for(name))[:MAX_COUNTED].count()
        if is_new := steps.emit(name, value):
            operators.record(actor, "jobs.emit", name)
        event = Event.objects.get(name=name)
    return Emitted(name, json.loads(event.stored_value)["value"], event.emitted_at, is_new, waiting * is_new)
