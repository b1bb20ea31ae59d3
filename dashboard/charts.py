"""Turns counts over time into the shapes of a bar chart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from django.utils.timezone import localtime

from dashboard.overview import History
from seawall.panels import Chart, count, duration
from seawall.telemetry.counter_store import Span
from seawall.telemetry.series import Counts

# Sizes are in SVG units. The browser stretches the chart to fit.
STEP, BAR, HEIGHT = 10, 8, 100
MIN_HEIGHT = 1.5  # The minimum bar height, so that one failure shows among a thousand successes.


@dataclass(frozen=True)
class Shape:
    label: str
    colour: str
    total: str  # Over the whole span.
    path: str


@dataclass(frozen=True)
class Drawing:
    title: str
    width: int
    top: str  # The label at the top of the y axis. It is empty if all values are zero.
    times: Sequence[str]
    shapes: Sequence[Shape]
    tips: Sequence[tuple[int, str]]  # The x position and the tooltip of each bar.


def draw(chart: Chart, history: History, span: Span) -> Drawing:
    columns = [[layer.read(counts) or 0 for layer in chart.layers] for counts in history.values()]
    highest = max(max(column) if chart.durations else sum(column) for column in columns)
    top = round_up(highest) if highest else 0
    paths = [""] * len(chart.layers)
    for place, column in enumerate(columns):
        base = 0.0
        for layer, value in enumerate(column):
            if value:
                height = max(MIN_HEIGHT, HEIGHT * value / top)
                paths[layer] += f"M{place * STEP + 1} {HEIGHT - base:.1f}h{BAR}v-{height:.1f}h-{BAR}z"
                base += 0 if chart.durations else height

    def text(value: float | None) -> str:
        return (duration(value) if chart.durations else count(int(value or 0))).text

    def tip(start: int, column: Sequence[float]) -> str:
        figures = (f"{each.label} {text(n)}" for each, n in zip(chart.layers, column, strict=True) if n)
        return f"{_time(start, seconds=span.step < 60)}: {', '.join(figures)}"

    starts, whole = list(history), Counts.together(history.values())
    return Drawing(
        title=chart.title,
        width=STEP * len(columns),
        top=text(top) if top else "",
        times=[f"{_time(starts[0])} {localtime():%Z}", _time(starts[len(starts) // 2]), "now"],
        shapes=[
            Shape(layer.label, layer.colour, text(layer.read(whole)), path)
            for layer, path in zip(chart.layers, paths, strict=True)
        ],
        tips=[(n * STEP, tip(starts[n], column)) for n, column in enumerate(columns) if any(column)],
    )


def round_up(value: float) -> float:
    """The next round number, for the top of an axis."""
    unit: float = 10 ** math.floor(math.log10(value))
    return next(top for factor in (1, 2, 3, 4, 5, 6, 8, 10, 20) if (top := factor * unit) >= value)


def _time(unix: int, *, seconds: bool = False) -> str:
    return f"{localtime(datetime.fromtimestamp(unix, UTC)):{'%H:%M:%S' if seconds else '%H:%M'}}"
