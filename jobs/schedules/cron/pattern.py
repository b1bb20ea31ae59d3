"""The times on a wall clock that an expression names. Time zones play no part here."""

from bisect import bisect_left
from calendar import SATURDAY, SUNDAY, monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

FIRST_YEAR, LAST_YEAR = 1970, 2199
LAST = -1


@dataclass(frozen=True)
class MonthDay:
    number: int  # From 1. Zero is the month's last day, and -3 is three days before that.
    nearest_workday: bool = False

    def within(self, year: int, month: int) -> list[int]:
        length = monthrange(year, month)[1]
        day = self.number if self.number > 0 else length + self.number
        if not 1 <= day <= length:
            return []
        weekday = date(year, month, day).weekday()
        if self.nearest_workday and weekday == SATURDAY:
            return [day - 1 if day > 1 else day + 2]
        if self.nearest_workday and weekday == SUNDAY:
            return [day + 1 if day < length else day - 2]
        return [day]


@dataclass(frozen=True)
class Weekday:
    number: int  # Sunday is 0.
    nth: int | None = None  # From 1, or LAST.

    def within(self, year: int, month: int) -> list[int]:
        first = 1 + (self.number - date(year, month, 1).isoweekday()) % 7
        days = list(range(first, monthrange(year, month)[1] + 1, 7))
        if self.nth is None:
            return days
        return days[-1:] if self.nth == LAST else days[self.nth - 1 : self.nth]


@dataclass(frozen=True)
class Pattern:
    """Numbers are in ascending order. A date matches if any of `days` gives it."""

    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: frozenset[MonthDay | Weekday]
    months: tuple[int, ...]
    years: tuple[int, ...]

    def after(self, wall: datetime) -> datetime | None:
        start = wall.replace(microsecond=0) + timedelta(seconds=1)
        for day in self._dates_from(start.date()):
            if (found := self._time_from(start.time() if day == start.date() else time.min)) is not None:
                return datetime.combine(day, found)
        return None

    def _dates_from(self, start: date) -> Iterator[date]:
        for year in _from(self.years, start.year):
            for month in _from(self.months, start.month if year == start.year else 1):
                days = sorted({day for rule in self.days for day in rule.within(year, month)})
                yield from (found for day in days if (found := date(year, month, day)) >= start)

    def _time_from(self, start: time) -> time | None:
        for hour in _from(self.hours, start.hour):
            for minute in _from(self.minutes, start.minute if hour == start.hour else 0):
                same_minute = (hour, minute) == (start.hour, start.minute)
                if seconds := _from(self.seconds, start.second if same_minute else 0):
                    return time(hour, minute, seconds[0])
        return None


def _from(numbers: tuple[int, ...], minimum: int) -> tuple[int, ...]:
    return numbers[bisect_left(numbers, minimum) :]
