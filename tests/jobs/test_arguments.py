"""A value arrives as it was given, whatever way its function is annotated."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, NamedTuple
from zoneinfo import ZoneInfo

import dateutil.tz
import pytest
from django.utils import translation
from django.utils.translation import gettext_lazy
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from jobs import BadArguments, job
from jobs.definition.arguments import Arguments
from jobs.testing import assert_enqueued, drain

if TYPE_CHECKING:
    from decimal import Decimal

PARIS = ZoneInfo("Europe/Paris")
EVE = datetime(2030, 3, 30, 9, tzinfo=PARIS)  # The clocks go forward that night.
REPEATED = datetime(2030, 10, 27, 2, 30, tzinfo=PARIS, fold=1)


@dataclass(frozen=True, slots=True)
class Visit:
    at: datetime
    note: str = ""


class Booking(BaseModel, frozen=True):
    visits: list[Visit]


class Span(NamedTuple):
    start: datetime
    days: int


def arguments_of(hint):
    def function(value): ...

    function.__annotations__ = {"value": hint}
    return Arguments("test.any", function)


def arrives(value, hint):
    arguments = arguments_of(hint)
    return arguments.decode(arguments.encode((value,), {})).args[0]


@pytest.mark.django_db
def test_a_day_after_nine_in_paris_is_nine_in_paris():
    @job(name="test.next_day")
    def next_day(at: datetime) -> str:
        return (at + timedelta(days=1)).isoformat()

    row = next_day.enqueue(EVE)
    drain()
    row.refresh_from_db()
    assert row.result == next_day(EVE) == "2030-03-31T09:00:00+02:00"


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (REPEATED, datetime),
        (datetime(2030, 3, 31, 2, 30, tzinfo=PARIS), datetime),  # The clocks skip this time.
        (datetime(1900, 1, 1, tzinfo=PARIS), datetime),  # Its offset has seconds.
        (EVE.astimezone(UTC), datetime | None),
        (time(9, tzinfo=PARIS), time),
        (time(9, tzinfo=timezone(timedelta(hours=2))), time),
        ([EVE, EVE.astimezone(ZoneInfo("Europe/Berlin"))], list[datetime]),
        ({EVE: {REPEATED}}, dict[datetime, set[datetime]]),
        (Booking(visits=[Visit(EVE)]), Booking),
        (Span(EVE, 2), Span),
        ((1, 2), Sequence[int]),
        ([1, 2], Sequence[int]),
        ({"tuple": (EVE,), "list": [EVE]}, Mapping[str, Sequence[datetime]]),
        ([(1, ("a",)), ()], Any),
        ([EVE], Iterable[datetime]),
        ([1], Collection[int] | None),
    ],
)
def test_a_value_arrives_as_it_was_given(value, hint):
    assert repr(arrives(value, hint)) == repr(value)


@given(st.lists(st.datetimes(timezones=st.none() | st.timezones())).map(tuple))
def test_any_times_arrive_in_their_zones(times):
    assert repr(arrives(times, Sequence[datetime])) == repr(times)


def test_a_zone_from_dateutil_keeps_its_rules_and_one_without_a_name_is_refused():
    class Summer(tzinfo):
        def utcoffset(self, moment):
            return moment and timedelta(hours=4 <= moment.month <= 10)

    assert repr(arrives(REPEATED.replace(tzinfo=dateutil.tz.gettz("Europe/Paris")), datetime)) == repr(
        REPEATED
    )
    assert arrives(EVE.replace(tzinfo=dateutil.tz.tzutc()), datetime).tzinfo is UTC
    with pytest.raises(BadArguments, match="ZoneInfo"):
        arrives(EVE.replace(tzinfo=Summer()), datetime)


def test_stored_details_outlive_a_change_of_annotation():
    stored = arguments_of(Sequence[datetime]).encode(((EVE,),), {})
    assert list(arguments_of(list[str]).decode(stored).args[0]) == ["2030-03-30T09:00:00+01:00"]


def test_lazy_text_arrives_in_the_callers_language_and_the_callers_value_is_left_alone():
    yes = gettext_lazy("Yes")
    visit = Visit(EVE, yes)
    with translation.override("fr"):
        assert arrives(yes, str) == "Oui"
        assert arrives({yes: [yes]}, Any) == {"Oui": ["Oui"]}
        assert arrives(visit, Visit) == Visit(EVE, "Oui")
    assert visit.note is yes


@pytest.mark.django_db
def test_a_type_that_only_a_type_checker_imports_matters_only_to_a_value_that_needs_it():
    @job(name="test.total")
    def total(at: "datetime", discount: "Decimal | int | None" = None) -> "Decimal": ...

    total.enqueue(EVE, 5)
    assert_enqueued(total, EVE, 5)
    with pytest.raises(BadArguments, match=r"`discount` needs its annotation.*Decimal"):
        total.enqueue(EVE, HTTPStatus.OK)


LAZY = """
@job(name="test.lazy", concurrency=1, limit_key="{visit}")
def lazy(visit: Later, note: Missing[str] | None = None) -> Missing:
    return visit.at.tzinfo.key

Later = Visit
"""


@pytest.mark.django_db
def test_annotations_are_read_only_once_their_module_is_complete(admin_client):
    module = {"job": job, "Visit": Visit, "__name__": __name__}
    exec(LAZY if sys.version_info >= (3, 14) else f"from __future__ import annotations{LAZY}", module)
    row = module["lazy"].enqueue(Visit(EVE), "hello")
    assert_enqueued(module["lazy"], note="hello")
    drain()
    row.refresh_from_db()
    assert row.result == "Europe/Paris"
    assert "Visit, note = …)" in admin_client.get("/admin/seawall_jobs/job/enqueue/").text


def test_text_for_bytes_is_base64_only_in_json():
    def store(data: bytes): ...

    arguments = Arguments("store", store)
    assert arguments.decode(arguments.encode(("abcd",), {})).args == (b"abcd",)
    assert arguments.decode(arguments.encode_named({"data": "YWJjZA=="})).args == (b"abcd",)
