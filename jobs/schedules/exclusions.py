"""The dates on which a schedule does not run. Each is stored as 2030-12-25 or 2030-12-24..2031-01-01."""

import re
from collections.abc import Iterable
from datetime import date, datetime
from functools import lru_cache
from itertools import islice

from jobs.schedules.cron.pattern import FIRST_YEAR, LAST_YEAR
from jobs.schedules.errors import BadSchedule

MAX_COUNT = 1000

_DATE = r"([0-9]{4})(?:[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})|([0-9]{2})([0-9]{2}))"
_SPAN = re.compile(rf"{_DATE}(?: ?(?:\.\.|/|-|\N{{EN DASH}}|to) ?{_DATE})?")


def normalize(given: object) -> tuple[str, ...]:
    """Text may hold several, parted by commas or lines."""
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    entries = list(islice((entry for item in items for entry in _entries(item)), MAX_COUNT + 1))
    if len(entries) > MAX_COUNT:
        raise BadSchedule("exclude", f"`exclude` takes up to {MAX_COUNT} dates or ranges.")
    spans = sorted(set(map(_span, entries)))
    return tuple(str(first) if first == last else f"{first}..{last}" for first, last in spans)


def excluded_until(exclude: tuple[str, ...], day: date) -> date | None:
    """The last day of a range that has `day` in it."""
    return next((last for first, last in _spans(exclude) if first <= day <= last), None)


@lru_cache(maxsize=64)
def _spans(exclude: tuple[str, ...]) -> list[tuple[date, date]]:
    return [_span(entry) for entry in exclude]


def _entries(item: object) -> list[str]:
    if isinstance(item, datetime) or not isinstance(item, date | str):
        raise BadSchedule("exclude", f"`exclude` has {item!r:.60}; give whole days, as dates or text.")
    parts = re.split(r"[,;\r\n]", str(item).replace("\ufeff", ""))
    return [entry for part in parts if (entry := " ".join(part.lower().split()))]


def _span(entry: str) -> tuple[date, date]:
    def bad(why: str) -> BadSchedule:
        return BadSchedule("exclude", f"`exclude` has {entry!r:.60}; {why}.")

    if not (match := _SPAN.fullmatch(entry)):
        raise bad("write a date with its year first, such as 2030-12-25, or a range: 2030-12-24..2031-01-01")
    numbers = [int(number) for number in match.groups() if number]
    try:
        first, last = date(*numbers[:3]), date(*numbers[-3:])
    except ValueError:
        raise bad("there is no such date, read as year, month and day") from None
    if first > last:
        raise bad("the range ends before it starts")
    if first.year < FIRST_YEAR or last.year > LAST_YEAR:
        raise bad(f"years go from {FIRST_YEAR} to {LAST_YEAR}")
    return first, last
