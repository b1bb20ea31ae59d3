"""Converts a pattern's wall-clock times to UTC, across daylight saving changes.

A pattern that names all 24 hours runs in both passes of a repeated hour, and does not make up for a skipped
one. Any other pattern names times of day, and each of those runs once: in the first pass of a repeated hour,
or at the end of a skipped one.
"""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from jobs.schedules.cron.pattern import Pattern

_SECOND = timedelta(seconds=1)


def next_tick(pattern: Pattern, zone: ZoneInfo, after: datetime) -> datetime | None:
    """In UTC, because Python compares two times of one zone by their wall clocks."""
    after = after.astimezone(UTC).replace(microsecond=0)
    is_hourly = len(pattern.hours) == 24
    start = _wall(after, zone)
    first, second = _as_utc(start, zone)
    if first < second:  # `after` is in a repeated hour.
        change = _change(zone, first, second)
        if not is_hourly and after >= change:
            start = _wall(change - _SECOND, zone)
        elif is_hourly and after < change:
            wall = pattern.after(start)
            if wall is None or wall > _wall(change - _SECOND, zone):
                start, after = _wall(change, zone) - _SECOND, change - _SECOND

    while wall := pattern.after(start):
        first, second = _as_utc(wall, zone)
        if first <= second:
            return first if first > after else second
        change = _change(zone, second, first)  # The clocks skip this time.
        if not is_hourly:
            return change
        start = _wall(change, zone) - _SECOND
    return None


def _wall(moment: datetime, zone: ZoneInfo) -> datetime:
    return moment.astimezone(zone).replace(tzinfo=None, fold=0)


def _as_utc(wall: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """In UTC, by the offsets before and after a change: ascending if repeated, reversed if skipped."""
    return wall.replace(tzinfo=zone).astimezone(UTC), wall.replace(tzinfo=zone, fold=1).astimezone(UTC)


def _change(zone: ZoneInfo, before: datetime, after: datetime) -> datetime:
    """The first second with the new offset. `zoneinfo` does not list its transitions."""
    old = before.astimezone(zone).utcoffset()

    def has_changed(seconds: int) -> bool:
        return (before + seconds * _SECOND).astimezone(zone).utcoffset() != old

    return before + bisect_left(range((after - before) // _SECOND), True, key=has_changed) * _SECOND
