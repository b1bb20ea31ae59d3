"""Reads what an operator types or sends. Each function raises a ValueError that names the cause."""

from collections.abc import Collection
from datetime import datetime

from django.utils import timezone
from django.utils.dateparse import parse_datetime


def moment(text: str) -> datetime:
    """An ISO 8601 date or time. Without an offset it is in the current time zone."""
    try:
        parsed = parse_datetime(text.strip().upper())
    except ValueError:
        parsed = None
    if parsed is None:
        raise ValueError(f"{text!r:.60} is not a time; write one such as 2030-01-31 or 2030-01-31T09:30Z.")
    return parsed if timezone.is_aware(parsed) else timezone.make_aware(parsed)


def spelled_as(name: str, known: Collection[str]) -> str:
    """The known name that differs from `name` only in letter case, if there is just one."""
    name = name.strip()
    alike = [each for each in known if each.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else name
