"""Named things that happen. Each is emitted once; the log and the counters listen."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from seawall.formatting import one_line

Listener = Callable[["Event", Mapping[str, Any]], None]


@dataclass(frozen=True)
class Event:
    """Declared once, in an app's `events.py`, and called with its fields.

    `name` is `area.what_happened`, and the area names the logger. `message` is a `str.format`
    template. `labels` are the fields to count by: only fields with a bounded set of values belong
    there. No field may hold a secret.
    """

    name: str
    message: str
    level: int = logging.INFO
    labels: tuple[str, ...] = ()
    timed_by: tuple[str, ...] | None = None  # The labels of a histogram of the field `seconds`.

    def __call__(self, exc_info: BaseException | None = None, **fields: Any) -> None:
        logger = _logger(self.name)
        if logger.isEnabledFor(self.level):
            text = one_line(self.message.format(**fields))
            extra = {"event": self.name, "fields": fields}
            logger.log(self.level, "%s", text, exc_info=exc_info, extra=extra)
        for listener in _listeners:
            listener(self, fields)


_listeners: tuple[Listener, ...] = ()


@cache  # `getLogger` takes a lock.
def _logger(event: str) -> logging.Logger:
    return logging.getLogger(f"seawall.{event.partition('.')[0]}")


def listen(listener: Listener) -> None:
    """Call `listener` on every event, in the thread that emits it. It must be quick and never raise."""
    global _listeners
    if listener not in _listeners:
        _listeners = (*_listeners, listener)


def stop_listening(listener: Listener) -> None:
    global _listeners
    _listeners = tuple(each for each in _listeners if each != listener)
