"""Reads one field of an expression, which is in capitals by now."""

import re
from dataclasses import dataclass

from jobs.schedules.cron.pattern import FIRST_YEAR, LAST, LAST_YEAR, MonthDay, Weekday

_SPAN = re.compile(r"(?:\*|(?P<low>[A-Z0-9]+)(?:-(?P<high>[A-Z0-9]+))?)(?:/(?P<step>[0-9]+))?")
_SPECIAL_DAY = re.compile(r"L(?:-(?P<back>[0-9]+))?W?|(?P<day>[0-9]+)W")
_SPECIAL_WEEKDAY = re.compile(r"(?P<day>[A-Z0-9]+)(?:L|#(?P<nth>[1-5]))")


class InvalidExpression(ValueError):
    """No dialect would take this."""


class Ambiguous(ValueError):
    """Dialects disagree on what this means."""


@dataclass(frozen=True)
class Field:
    title: str
    minimum: int
    maximum: int
    names: tuple[str, ...] = ()
    extras: str = ""

    def numbers(self, text: str, wraps: bool) -> tuple[int, ...]:
        """`wraps` lets a range such as 22-2 run round the end."""
        return tuple(sorted({number for term in text.split(",") for number in self._span(term, wraps)}))

    def number(self, word: str) -> int:
        if word.isdecimal() and self.minimum <= int(word) <= self.maximum:
            return int(word)
        for number, name in enumerate(self.names, self.minimum):
            if len(word) >= 3 and name.startswith(word):
                return number
        raise self.bad(word)

    def bad(self, text: str) -> InvalidExpression:
        return InvalidExpression(
            f"bad {self.title} {text!r}; write {self.minimum} to {self.maximum}{self.extras}"
        )

    def _span(self, term: str, wraps: bool) -> list[int]:
        if not (match := _SPAN.fullmatch(term)):
            raise self.bad(term)
        low = self.number(match["low"]) if match["low"] else self.minimum
        open_ended = match["step"] or not match["low"]
        high = self.number(match["high"]) if match["high"] else self.maximum if open_ended else low
        step, size = int(match["step"] or 1), self.maximum - self.minimum + 1
        if not 1 <= step <= size:
            raise InvalidExpression(
                f"bad {self.title} {term!r}; a step is 1 to {size} and starts again with each round "
                "of its field, so use `every` for a longer interval"
            )
        if self is WEEKDAY and low > high == 0:  # SAT-SUN
            high = 7
        if low <= high:
            return list(range(low, high + 1, step))
        if self is YEAR:
            raise self.bad(term)
        last = 6 if self is WEEKDAY else self.maximum
        around = [*range(low, last + 1), *range(self.minimum, high + 1)][::step]
        if not wraps or step > 1:
            listed = ",".join(self.names[n - self.minimum][:3] if self.names else str(n) for n in around)
            raise Ambiguous(f"only some run the range {term} round the end. Write {listed} instead")
        return around


_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_WEEKDAYS = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"

SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY = Field("day-of-month", 1, 31, extras=", or L, L-3, LW or 15W")
MONTH = Field("month", 1, 12, tuple(_MONTHS.split()), ", or JAN to DEC")
WEEKDAY = Field("weekday", 0, 7, tuple(_WEEKDAYS.split()), ", SUN to SAT, FRIL, or FRI#1 to FRI#5")
YEAR = Field("year", FIRST_YEAR, LAST_YEAR)


def month_days(text: str, wraps: bool) -> set[MonthDay]:
    days = set()
    for term in text.split(","):
        if match := _SPECIAL_DAY.fullmatch(term):
            if (back := int(match["back"] or 0)) > 30:
                raise DAY.bad(term)
            days.add(MonthDay(DAY.number(match["day"]) if match["day"] else -back, term.endswith("W")))
        else:
            days.update(map(MonthDay, DAY.numbers(term, wraps)))
    return days


def weekdays(text: str, wraps: bool) -> set[Weekday]:
    days = set()
    for term in text.split(","):
        if term == "L":
            raise Ambiguous(
                "a weekday of L alone is every Saturday only in Quartz. "
                "Write SAT, or SATL for the last one of the month"
            )
        if match := _SPECIAL_WEEKDAY.fullmatch(term):
            days.add(Weekday(WEEKDAY.number(match["day"]) % 7, int(match["nth"] or LAST)))
        else:
            days.update(Weekday(number % 7) for number in WEEKDAY.numbers(term, wraps))
    return days
