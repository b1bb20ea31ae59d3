"""When a schedule is due, and what happens to the ticks that it misses."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from itertools import islice, takewhile
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from django.conf import settings

from jobs.definition.options import duration
from jobs.errors import JobError
from jobs.schedules import exclusions
from jobs.schedules.cron import dialects, zones
from jobs.schedules.errors import BadSchedule
from seawall.config.values import DurationLike

SKIP, ONCE, ALLOW = "skip", "once", "allow"
MAX_CAUGHT_UP = 1000
GRACE = timedelta(seconds=30)  # A tick that is fired within this is on time.
INSTANT = timedelta(microseconds=1)


@dataclass(frozen=True)
class Timing:
    cron: str = ""
    every: float | None = None
    timezone: str = ""  # Empty for the project's TIME_ZONE.
    misfire: str | int = ONCE  # A number is how many missed ticks are caught up.
    overlap: str = ALLOW
    exclude: tuple[str, ...] = ()

    @classmethod
    def declared(
        cls,
        cron: str | None = None,
        every: DurationLike | None = None,
        timezone: str | None = None,
        *,
        misfire: str | int | None = None,
        overlap: str | None = None,
        exclude: Iterable[date | str] | None = None,
    ) -> Self | None:
        """Check what a user wrote. None if it asks for no schedule."""
        if cron is not None and every is not None:
            raise BadSchedule("every", "Give `cron` or `every`, not both.")
        if cron is None and every is None:
            others = {"timezone": timezone, "misfire": misfire, "overlap": overlap, "exclude": exclude}
            for name, value in others.items():
                if value is not None:
                    raise BadSchedule(name, f"`{name}` is for `cron` or `every`; it changes nothing alone.")
            return None
        return cls(
            cron="" if cron is None else _cron(cron),
            every=None if every is None else _every(every),
            timezone="" if timezone is None else _zone(timezone),
            misfire=ONCE if misfire is None else _misfire(misfire),
            overlap=ALLOW if overlap is None else _overlap(overlap),
            exclude=() if exclude is None else exclusions.normalize(exclude),
        )

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone or settings.TIME_ZONE)

    @property
    def max_runs(self) -> int:
        """How many jobs any number of missed ticks can give."""
        return self.misfire if isinstance(self.misfire, int) else 1

    def next_after(self, now: datetime, anchor: datetime | None = None) -> datetime | None:
        """The first tick after `now`, if one is left. An interval keeps in step with `anchor`."""
        zone, after = self.zone, now.astimezone(UTC)
        anchor = (anchor or now).astimezone(UTC)
        while tick := self._tick_after(after, anchor):
            if not (last := exclusions.excluded_until(self.exclude, tick.astimezone(zone).date())):
                return tick
            next_day = datetime.combine(last + timedelta(days=1), time.min, zone)
            after = max(tick, next_day.astimezone(UTC) - INSTANT)
        return None

    def ticks_from(self, tick: datetime | None) -> Iterator[datetime]:
        while tick:
            yield tick
            tick = self.next_after(tick)

    def runs_for(self, due: datetime, now: datetime) -> int:
        """How many jobs the ticks from `due` until `now` give."""
        if self.misfire == SKIP and now - due > GRACE:
            recent = self.next_after(now - GRACE - INSTANT, due)
            return int(recent is not None and recent <= now)
        return sum(
            1 for _ in takewhile(lambda tick: tick <= now, islice(self.ticks_from(due), self.max_runs))
        )

    def _tick_after(self, after: datetime, anchor: datetime) -> datetime | None:
        if self.every is None:
            return zones.next_tick(dialects.parse(self.cron), self.zone, after)
        step = timedelta(seconds=self.every)
        return anchor + step * ((after - anchor) // step + 1)


def _cron(text: object) -> str:
    dialects.parse(str(text))
    return dialects.normalize(str(text))


def _every(every: DurationLike) -> float:
    try:
        return duration("every", every, minimum=1)
    except JobError as error:
        raise BadSchedule("every", str(error)) from None


@cache
def zone_names() -> dict[str, str]:
    # Some systems list their own zone as "localtime", which is another on each host.
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}


def _zone(name: object) -> str:
    if found := zone_names().get("_".join(str(name).lower().split())):
        return found
    raise BadSchedule(
        "timezone", f'`timezone` is {name!r:.60}; write a name such as "Europe/Paris" or "UTC".'
    )


def _misfire(policy: object) -> str | int:
    word = re.sub(r"\s+|(?<=[a-z])[_-]", " ", str(policy).strip().lower())
    if word in (SKIP, ONCE, "run once"):
        return word.removeprefix("run ")
    match = re.fullmatch(r"(?:catch ?up )?([0-9]{1,4})", word)
    if match and 1 <= int(match[1]) <= MAX_CAUGHT_UP:
        return int(match[1])
    raise BadSchedule(
        "misfire",
        f'`misfire` is {policy!r:.60}; write "skip", "once", or how many missed ticks to catch up, '
        f"from 1 to {MAX_CAUGHT_UP}.",
    )


def _overlap(policy: object) -> str:
    if (word := str(policy).strip().lower()) in (SKIP, ALLOW):
        return word
    raise BadSchedule("overlap", f'`overlap` is {policy!r:.60}; write "skip" or "allow".')
