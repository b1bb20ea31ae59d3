"""Reads an expression, and refuses one that Unix cron, Quartz and their kin would read differently.

Five plain fields are Unix cron. Seconds, or any of `?`, `L`, `W` and `#`, make it Quartz-shaped.
"""

import re
from datetime import datetime
from functools import lru_cache

from jobs.schedules.cron import fields
from jobs.schedules.cron.fields import Ambiguous, InvalidExpression
from jobs.schedules.cron.pattern import MonthDay, Pattern, Weekday
from jobs.schedules.errors import BadSchedule

MAX_LENGTH = 400

_SHORTHANDS = {
    "@minutely": "* * * * *",
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ANY = ("*", "?")
_WEEKDAY_NUMBER = re.compile(r"(?<![#/0-9])[0-9]+")


def normalize(text: str) -> str:
    """The canonical spelling, which is the one that is stored."""
    text = re.sub(" ?, ?", ",", " ".join(text.replace("\ufeff", "").split()))
    return text.lower() if text.startswith("@") else text.upper()


@lru_cache(maxsize=1024)
def parse(text: str) -> Pattern:
    try:
        pattern = _parse(normalize(text))
        if pattern.after(datetime.min) is None:  # noqa: DTZ901
            raise InvalidExpression("bad day-of-month or weekday; none of those months has such a day")
    except InvalidExpression as error:
        raise BadSchedule("cron", f"`cron` is {text!r:.80}: {error}.") from None
    except Ambiguous as error:
        raise BadSchedule(
            "cron", f"`cron` is {text!r:.80}, whose meaning differs between cron dialects: {error}."
        ) from None
    return pattern


def _parse(text: str) -> Pattern:
    if len(text) > MAX_LENGTH:
        raise InvalidExpression(f"it is longer than {MAX_LENGTH} characters")
    if text.startswith("@every"):
        raise InvalidExpression("give an interval as `every`")
    if text.startswith(("TZ=", "CRON_TZ=")):
        raise InvalidExpression("give the time zone as `timezone`")
    match parts := _SHORTHANDS.get(text, text).split():
        case [_, _, day, _, weekday]:
            marked = re.search(r"[?LW]", day) or re.search(r"[?L#]", weekday)
            return _pattern(["0", *parts, "*"], quartz=bool(marked))
        case [_, _, _, _, _, _]:
            _refuse_year_last(parts)
            try:
                return _pattern([*parts, "*"], quartz=True)
            except InvalidExpression as error:
                raise InvalidExpression(f"{error}. Of six fields, the first is seconds") from None
        case [_, _, _, _, _, _, _]:
            return _pattern(parts, quartz=True)
    raise InvalidExpression(
        'write five fields (minute, hour, day, month, weekday) such as "0 2 * * *", six with seconds first '
        f'such as "30 0 2 * * ?", seven with a year last, or one of {", ".join(_SHORTHANDS)}'
    )


def _refuse_year_last(parts: list[str]) -> None:
    if not re.match(r"\*$|[0-9]{4}", parts[5]) or not _is_valid(["0", *parts]):
        return
    year_last = " ".join(parts[:5] if parts[5] == "*" else ["0", *parts])
    if not _is_valid([*parts, "*"]):
        raise Ambiguous(f'six fields end with a year in some, but not here. Write "{year_last}"')
    seconds_first = " ".join([*parts[:5], "?"] if parts[5] == "*" else [*parts, "*"])
    raise Ambiguous(
        "six fields start with seconds in some, and in others are five fields and a year. "
        f'Write "{seconds_first}" if the first is seconds, or "{year_last}" if it is minutes'
    )


def _is_valid(parts: list[str]) -> bool:
    try:
        _pattern(parts, quartz=True)
    except InvalidExpression:
        return False
    except Ambiguous:
        pass
    return True


def _pattern(parts: list[str], quartz: bool) -> Pattern:
    second, minute, hour, day, month, weekday, year = parts
    return Pattern(
        seconds=fields.SECOND.numbers(second, quartz),
        minutes=fields.MINUTE.numbers(minute, quartz),
        hours=fields.HOUR.numbers(hour, quartz),
        months=fields.MONTH.numbers(month, quartz),
        years=fields.YEAR.numbers(year, quartz),
        days=frozenset(_days(day, weekday, quartz)),
    )


def _days(day: str, weekday: str, quartz: bool) -> set[MonthDay | Weekday]:
    by_date = fields.month_days("*" if day == "?" else day, quartz)
    if weekday in _ANY:
        return {*by_date}
    by_weekday = fields.weekdays(weekday, quartz)
    _refuse_unclear_weekdays(weekday, by_weekday, quartz)
    if day in _ANY:
        return {*by_weekday}
    # Debian's cron takes either field, unless one starts with a star: then it wants both.
    if quartz or "*" in day + weekday or len(by_date) == 31 or len(by_weekday) == 7:
        raise Ambiguous(
            "with both a day of the month and a weekday, some run when either matches and some when both do. "
            "Put ? in one of the two. Write MON#1 for the first Monday, or make two schedules for either"
        )
    return {*by_date, *by_weekday}


def _refuse_unclear_weekdays(text: str, days: set[Weekday], quartz: bool) -> None:
    numbers = [int(number) for number in _WEEKDAY_NUMBER.findall(text)]
    if quartz and any(numbers):
        advice = f"Write {_named(text, sunday=0)} if 1 is Monday"
        if all(numbers):
            advice += f", or {_named(text, sunday=1)} if 1 is Sunday"
        raise Ambiguous(f"weekday 1 is Monday in Unix cron and Sunday in Quartz. {advice}")
    # A step with no end may reach Sunday as 7, or stop at Saturday. Some start a star on Monday.
    if any("/" in term and "-" not in term and (quartz or term[0] != "*") for term in text.split(",")):
        listed = ",".join(_name(number) for number in sorted({day.number for day in days}))
        raise Ambiguous(f"they start and end the week on different days. List the days, such as {listed}")


def _named(text: str, sunday: int) -> str:
    return _WEEKDAY_NUMBER.sub(lambda number: _name(int(number[0]) - sunday), text)


def _name(weekday: int) -> str:
    return fields.WEEKDAY.names[weekday % 7][:3]
