"""The status of the whole site, as shown by the admin's home page, `seawall status` and /metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from django.db import InterfaceError, OperationalError, ProgrammingError

from dashboard import events
from seawall import panels
from seawall.formatting import plural
from seawall.panels import RECENT, Figure, Level, Panel, Source, Trouble
from seawall.redis import RedisDown
from seawall.telemetry.counter_store import MINUTES, Span
from seawall.telemetry.counters import counters
from seawall.telemetry.series import Counts

UNREADABLE = "unreadable"  # The key of the problem that is reported when a panel raises an exception.

History = Mapping[int, Counts]


@dataclass(frozen=True)
class Overview:
    panels: dict[str, Panel]
    history: History | None  # The counters of the last ten minutes, or None while Redis is down.

    @property
    def troubles(self) -> list[Trouble]:
        """Worst first, except that a cause stands above what it explains."""
        found = [
            replace(trouble, key=f"{name} {trouble.key}")
            for name, panel in self.panels.items()
            for trouble in panel.troubles
        ]
        ranks = {trouble.key: trouble.level.rank for trouble in found}

        def place(trouble: Trouble) -> tuple[int, bool, bool, int]:
            own = trouble.level.rank
            # A failing check, such as a missing worker, is often the cause of the rest.
            is_check, is_cause = trouble.key.startswith("health "), trouble.explains in ranks
            return -max(own, ranks.get(trouble.explains, 0)), not is_check, not is_cause, -own

        return sorted(found, key=place)

    @property
    def level(self) -> Level:
        return max((each.level for each in self.troubles), key=lambda it: it.rank, default=Level.OK)

    @property
    def problems(self) -> int:
        return sum(trouble.level is not Level.NOTICE for trouble in self.troubles)

    @property
    def verdict(self) -> str:
        count = self.problems
        return f"{plural(count, 'thing')} need{'s' * (count == 1)} attention" if count else "Nothing is wrong"

    @property
    def headlines(self) -> dict[str, Figure]:
        ordered = sorted(self.panels, key=lambda name: name != "health")
        return {label: figure for name in ordered for label, figure in self.panels[name].headlines.items()}


def collect() -> Overview:
    history = history_of(MINUTES)
    recent = None if history is None else Counts.together(list(history.values())[-RECENT // MINUTES.step :])
    return Overview(read_panels(recent), history)


def history_of(span: Span) -> History | None:
    try:
        return counters().history(span)
    except RedisDown:
        return None


def read_panels(recent: Counts | None) -> dict[str, Panel]:
    ordered = sorted(panels.sources.items(), key=lambda item: item[1][0])
    return {name: _read(name, source, recent) for name, (_, source) in ordered}


def _read(name: str, source: Source, recent: Counts | None) -> Panel:
    """Read one panel. The page matters most during an outage, so a failing panel must not break the rest."""
    try:
        return source(recent)
    except (InterfaceError, OperationalError, ProgrammingError) as error:
        events.panel_failed(panel=name, error=str(error).partition("\n")[0])
        advice = "The database failed, or lacks a table. The log has the cause."
    except Exception as error:
        events.panel_failed(error, panel=name, error=type(error).__name__)
        advice = f"It raised {type(error).__name__}. The log has the traceback."
    return Panel(troubles=[Trouble(Level.CRITICAL, UNREADABLE, f"Cannot read the {name}", advice)])
