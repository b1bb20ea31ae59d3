"""The registry of the panels that apps show on the admin's home page, in `seawall status` and /metrics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from urllib.parse import urlencode

from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse

from seawall.formatting import number, span
from seawall.telemetry.series import Counts

__all__ = ["Gauge", "Level", "Panel", "Trouble", "count", "register"]

RECENT = 300  # The seconds that "now" covers in figures about traffic.


class Level(StrEnum):
    """In order, from best to worst. A notice is something that an operator chose, such as a pause."""

    OK = "ok"
    NOTICE = "notice"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return list(Level).index(self)


@dataclass(frozen=True)
class Trouble:
    level: Level
    key: str  # Identifies the problem, and stays the same while its numbers change.
    text: str
    advice: str = ""
    url: str = ""
    explains: str = ""  # The panel and key of a trouble that this one may cause, and so is listed above.


@dataclass(frozen=True)
class Figure:
    value: str | float | None  # For programs. None if it is not known.
    text: str  # For people.
    url: str = ""
    level: Level | None = None
    note: str = ""


@dataclass(frozen=True)
class Layer:
    label: str
    colour: str  # good, calm, pale, warm, bad or grey.
    read: Callable[[Counts], float | None]


@dataclass(frozen=True)
class Chart:
    title: str
    layers: Sequence[Layer]
    durations: bool = False  # Layers of durations lie in front of each other, where counts are stacked.


@dataclass(frozen=True)
class Gauge:
    name: str  # Without `seawall_`.
    help: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Panel:
    url: str = ""
    flower: str = ""  # The path of the matching page in Flower.
    troubles: list[Trouble] = field(default_factory=list)
    headlines: dict[str, Figure] = field(default_factory=dict)
    rows: list[dict[str, Figure]] = field(default_factory=list)  # Each has the same columns.
    empty: str = ""  # What to do next, if there is no row. Without either, the panel has no table.
    note: str = ""
    charts: list[Chart] = field(default_factory=list)
    gauges: list[Gauge] = field(default_factory=list)


# It is given the counts of the last `RECENT` seconds, or None if they cannot be had.
Source = Callable[[Counts | None], Panel]

sources: dict[str, tuple[int, Source]] = {}


admin_site: str | None = None  # The name of the site that links lead to, if not Django's default one.


def register(name: str, source: Source, *, place: int = 100) -> None:
    """Call this from `AppConfig.ready`. Seawall's own panels use the `place` values 10, 20 and so on."""
    sources[name] = place, source


# What other apps add to an upstream's admin page. Each is given the upstream's name, and returns HTML.
upstream_sections: list[Callable[[HttpRequest, str], str]] = []


def admin_url(page: str, *args: object, **query: str) -> str:
    """Empty in a project that has no such admin page."""
    try:
        return reverse(f"admin:{page}", args=args, current_app=admin_site) + (
            f"?{urlencode(query)}" if query else ""
        )
    except NoReverseMatch:
        return ""


def word(text: str, url: str = "", level: Level | None = None, note: str = "") -> Figure:
    return Figure(text, text, url, level, note)


def count(
    value: int | None, url: str = "", level: Level | None = None, note: str = "", *, capped: bool = False
) -> Figure:
    """`level` applies only if the count is not zero."""
    text = "-" if value is None else number(value, capped)
    return Figure(value, text, url, level if value else None, note)


def share(value: float | None, url: str = "", level: Level | None = None, note: str = "") -> Figure:
    text = "-" if value is None else f"{value:.1%}".replace(".0%", "%")
    return Figure(None if value is None else round(value, 4), text, url, level, note)


def duration(seconds: float | None, url: str = "", level: Level | None = None) -> Figure:
    if seconds is None:
        return Figure(None, "-")
    return Figure(round(seconds, 4), span(seconds), url, level)
