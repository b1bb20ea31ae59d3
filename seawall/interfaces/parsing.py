"""Reads what an operator types or sends. Each function raises a ValueError that names the cause."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo, available_timezones

from django.utils import timezone
from django.utils.dateparse import parse_datetime


def moment(text: str) -> datetime:
    """An ISO 8601 date or time, perhaps with a zone's name after it, or a time as HTTP and e-mail write it.

    Without an offset or a name it is in the current time zone.
    """
    # In a URL, an offset's unescaped + arrives as a space.
    clean = re.sub(r"(:\d\d(?:[.,]\d+)?) +(\d\d:?\d\d|\d\d)$", r"\1+\2", text.strip()[:100])
    clock, _, zone = clean.rpartition(" ")
    parsed = None
    with suppress(ValueError, OverflowError):
        parsed = parse_datetime(clean.upper())
        if parsed is None and (naive := parse_datetime(clock.upper())) and timezone.is_naive(naive):
            parsed = _in_zone(naive, zone)
        elif parsed is None and re.search(r"\d [A-Za-z]{3} \d{4} .* (GMT|UTC|[+-]\d{4})$", clean):
            parsed = parsedate_to_datetime(clean.replace("-0000", "+0000"))
    if parsed is None:
        raise ValueError(f"{text!r:.60} is not a time; write one such as 2030-01-31 or 2030-01-31T09:30Z.")
    return parsed if timezone.is_aware(parsed) else timezone.make_aware(parsed)


def _in_zone(naive: datetime, name: str) -> datetime:
    """Place the time in the named zone.

    An abbreviation can mean several zones, so only UTC, GMT and those of the current zone are accepted.
    """
    for fold in (0, 1):  # In the hour that autumn repeats, the abbreviation says which one is meant.
        if (local := timezone.make_aware(naive.replace(fold=fold))).tzname() == name.upper():
            return local
    if "/" not in name and name.upper() not in ("UTC", "GMT"):
        raise ValueError
    if (key := spelled_as(name, zones := available_timezones())) not in zones:
        raise ValueError
    return naive.replace(tzinfo=ZoneInfo(key))


def spelled_as(name: str, known: Collection[str]) -> str:
    """The known name that differs from `name` only in letter case, if there is just one."""
    name = name.strip()
    alike = [each for each in known if each.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else name
