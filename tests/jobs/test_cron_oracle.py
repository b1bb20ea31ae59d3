"""Each expression is drawn together with its meaning, and the calendar is then searched by brute force."""

from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs import JobError
from jobs.schedules.timing import Timing

pytestmark = pytest.mark.slow

DAY, MINUTE, SECOND = timedelta(days=1), timedelta(minutes=1), timedelta(seconds=1)
WEEKDAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
CHANGES = [
    ("Europe/Paris", "2030-03-31T01:00"),
    ("Europe/Paris", "2030-10-27T01:00"),
    ("Europe/Dublin", "2030-10-27T01:00"),  # Its winter is the exception, with a negative offset.
    ("America/New_York", "2030-03-10T07:00"),
    ("America/New_York", "2030-11-03T06:00"),
    ("Australia/Lord_Howe", "2030-04-06T15:00"),  # By half an hour.
    ("Australia/Lord_Howe", "2030-10-05T15:30"),
    ("America/Santiago", "2023-04-02T03:00"),  # At midnight.
    ("America/Santiago", "2023-09-03T04:00"),
    ("America/Havana", "2023-11-05T05:00"),
    ("Antarctica/Troll", "2023-10-29T01:00"),  # By two hours.
    ("Pacific/Apia", "2011-12-30T10:00"),  # A whole day is skipped.
]


@st.composite
def field(draw, least, most):
    low, high = sorted(draw(st.tuples(st.integers(least, most), st.integers(least, most))))
    step, everything = draw(st.integers(1, most)), range(least, most + 1)
    return draw(
        st.sampled_from(
            [
                ("*", set(everything)),
                (f"{low}", {low}),
                (f"{high},{low}", {low, high}),
                (f"{low}-{high}", {n for n in everything if low <= n <= high}),
                (f"*/{step}", {n for n in everything if (n - least) % step == 0}),
                (f"{low}/{step}", {n for n in everything if n >= low and (n - low) % step == 0}),
                (f"{low}-{high}/{step}", {n for n in range(low, high + 1) if (n - low) % step == 0}),
            ]
        )
    )


def month_of(day):
    return [other for n in range(31) if (other := day.replace(day=1) + n * DAY).month == day.month]


def is_nearest_workday(day, targets):
    workdays = [other for other in month_of(day) if other.weekday() < 5]
    return any(day == min(workdays, key=lambda other: abs(other - target)) for target in targets)


@st.composite
def days(draw):
    """The day and weekday fields, and whether a date matches them."""
    text, numbers = draw(field(1, 31))
    n, nth = draw(st.integers(1, 31)), draw(st.integers(1, 5))
    first, last = draw(st.integers(0, 6)), draw(st.integers(0, 6))
    name = WEEKDAYS[first]

    def alike(day):
        return [other for other in month_of(day) if other.weekday() == first]

    return draw(
        st.sampled_from(
            [
                (text, "?", lambda day: day.day in numbers),
                ("L", "?", lambda day: (day + DAY).day == 1),
                (f"L-{n - 1}", "?", lambda day: day in month_of(day)[::-1][n - 1 : n]),
                ("LW", "?", lambda day: is_nearest_workday(day, month_of(day)[-1:])),
                (f"{n}W", "?", lambda day: is_nearest_workday(day, month_of(day)[n - 1 : n])),
                ("?", f"{name}L", lambda day: day == alike(day)[-1]),
                ("?", f"{name}#{nth}", lambda day: day in alike(day)[nth - 1 : nth]),
                (
                    "?",
                    f"{name}-{WEEKDAYS[last]}",
                    lambda day: (day.weekday() - first) % 7 <= (last - first) % 7,
                ),
            ]
        )
    )


def ticks(timing, after, until):
    return list(takewhile(lambda tick: tick <= until, timing.ticks_from(timing.next_after(after))))


@settings(max_examples=80)
@given(days(), field(1, 12), st.integers(2027, 2033))
def test_the_dates_of_a_year_are_those_that_a_search_finds(rule, month, year):
    day, weekday, matches = rule
    start = datetime(year, 1, 1, tzinfo=UTC)
    calendar = [start + n * DAY for n in range(366)]
    expected = [date for date in calendar if date.month in month[1] and matches(date)]
    try:
        timing = Timing.declared(f"0 0 0 {day} {month[0]} {weekday}", timezone="UTC")
    except JobError as error:
        assert "none of those months" in str(error)  # noqa: PT017
        assert not expected
    else:
        assert ticks(timing, start - SECOND, calendar[-1]) == expected


@settings(max_examples=100)
@given(st.sampled_from(CHANGES), st.sets(st.integers(0, 59), min_size=1, max_size=2), field(0, 59), st.data())
def test_the_ticks_around_a_change_of_the_clocks_are_those_that_a_search_finds(change, seconds, minute, data):
    zone, moment = ZoneInfo(change[0]), datetime.fromisoformat(change[1]).replace(tzinfo=UTC)
    assert (moment - SECOND).astimezone(zone).utcoffset() != moment.astimezone(zone).utcoffset()
    hour = data.draw(field(0, 3) | field(0, 23) | field(22, 23))
    if "/" in hour[0] or hour[0] == "*":
        hour = data.draw(st.just(("*", set(range(24)))) | field(0, 23))
    excluded = data.draw(
        st.sets(st.sampled_from([(moment + n * DAY).date() for n in (-1, 0, 1)]), max_size=1)
    )
    cron = f"{','.join(map(str, seconds))} {minute[0]} {hour[0]} * * ?"
    timing = Timing.declared(cron, timezone=zone.key, exclude=excluded)

    def named(wall):
        return wall.hour in hour[1] and wall.minute in minute[1]

    start, end = moment - 180 * MINUTE, moment + 180 * MINUTE
    expected, latest = set(), start.astimezone(zone).replace(tzinfo=None) - MINUTE
    for now in (start + n * MINUTE for n in range(360)):
        wall = now.astimezone(zone).replace(tzinfo=None)
        skipped = [latest + n * MINUTE for n in range(1, (wall - latest) // MINUTE)]
        if wall.date() not in excluded:
            if named(wall) and (wall > latest or len(hour[1]) == 24):
                expected.update(now + second * SECOND for second in seconds)
            if len(hour[1]) < 24 and any(map(named, skipped)):
                expected.add(now)
        latest = max(latest, wall)

    assert ticks(timing, start - SECOND, end - SECOND) == sorted(expected)
    for asked in (start + (n * 601.5) * SECOND for n in range(35)):  # It does not matter when one asks.
        if later := [tick for tick in expected if tick > asked]:
            assert timing.next_after(asked) == min(later)


@given(field(0, 59), field(0, 23), st.sampled_from(["*", "1", "9-12,28"]), field(1, 12), st.data())
def test_five_plain_fields_mean_what_they_do_to_cronsim(minute, hour, day, month, data):
    weekday = data.draw(st.sampled_from(["*", "0", "7", "1-5", "5-7", "MON,THU", "1-5/2"]))
    cron, start = (
        f"{minute[0]} {hour[0]} {day} {month[0]} {weekday}",
        datetime(2030, 1, 31, 23, 7, tzinfo=UTC),
    )
    timing = Timing.declared(cron, timezone="UTC")
    assert list(islice(timing.ticks_from(timing.next_after(start)), 20)) == list(
        islice(CronSim(cron, start), 20)
    )


PIECES = [*"*?,-/#LW0137", "15", "60", "MON", "DEC", "2030", "\0", "\ud800", "²", "٣"]


@settings(max_examples=100)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=4), st.integers(0, 6), st.integers(5, 7))
def test_any_field_is_read_or_refused_in_printable_words(pieces, place, length):
    parts = ["1", "1", "1", "*", "*", "?", "*"][length == 5 :][:length]
    parts[place % length] = "".join(pieces)
    try:
        timing = Timing.declared(" ".join(parts))
    except JobError as error:
        assert str(error).isprintable()  # noqa: PT017
    else:
        assert timing.next_after(datetime(1969, 12, 31, tzinfo=UTC))
