"""One module for each drill. Its docstring is its summary, and its `run` returns the counts for one side."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from project.drill.counts import Count, DrillError
from project.drill.side import Side

NAMES = (
    "stampede",
    "private-page",
    "connections",
    "repeated-payment",
    "dead-upstream",
    "dripping-upstream",
    "refresh-storm",
    "database-outage",
    "killed-worker",
    "killed-checkout",
    "wiped-redis",
    "slow-backlog",
    "out-of-order",
    "two-beats",
    "stop-during-work",
)


@dataclass(frozen=True)
class Drill:
    name: str
    summary: str
    run: Callable[[Side], list[Count]]
    cpu_bound: bool  # If set, the two sides run one after the other.


def find(text: str) -> Drill:
    name = re.sub(r"[\s_-]+", "-", text.strip().lower())
    if name not in NAMES:
        close = [it for it in NAMES if name and name in it] or difflib.get_close_matches(name[:50], NAMES)
        advice = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(NAMES)}."
        raise DrillError(f"There is no drill {text[:50]!r}. {advice}")
    module = import_module(f"{__name__}.{name.replace('-', '_')}")
    return Drill(name, module.__doc__ or "", module.run, getattr(module, "CPU_BOUND", False))
