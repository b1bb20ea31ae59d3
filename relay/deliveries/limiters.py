"""What senders share for each upstream: its lock, its concurrency and its rate."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.db import connection

from jobs.sql import batches, rows
from jobs.sql.mapper import Mapper
from relay.config import config
from relay.deliveries import outages
from relay.models import Delivery, Limiter
from seawall.limits.rates import Rate

# A sender keeps its share of an upstream's concurrency for this many seconds after it last had work.
SHARES_FOR = 2.0
RENEW_EVERY = 1.0
# The calls of a sender that has not renewed its leases for this long stop counting towards `concurrency`. It
# has most likely been killed. Its deliveries are still left alone until their leases end.
SILENT_AFTER = 3.0

_ROWS = Mapper(Limiter)
_FIELDS = ("starts", "senders", *outages.FIELDS)


@contextmanager
def locking(names: Collection[str]) -> Iterator[dict[str, Limiter]]:
    """Lock the limiters that are free, and save what the block changes in them.

    Waiting for a locked one would hold up every other upstream.
    """
    locked = _lock(names)
    if missing := set(names) - locked.keys():
        missing -= set(Limiter.objects.filter(upstream__in=missing).values_list("upstream", flat=True))
        Limiter.objects.bulk_create(
            [Limiter(upstream=name) for name in sorted(missing)], ignore_conflicts=True
        )
        locked |= _lock(missing)
    before = {name: _state(limiter) for name, limiter in locked.items()}
    yield locked
    batches.update([limiter for name, limiter in locked.items() if _state(limiter) != before[name]], _FIELDS)


def end_outages(names: Collection[str]) -> None:
    """Take an operator's word that these upstreams are worth trying again."""
    cleared = Limiter()
    for name in names:  # One at a time, so that no two locks are held.
        values = {field: getattr(cleared, field) for field in outages.FIELDS if field != "succeeded_at"}
        Limiter.objects.filter(upstream=name).update(**values)


def running_elsewhere(names: Collection[str], sender: str, now: datetime) -> dict[str, int]:
    """The calls that other senders have in flight, by upstream."""
    renewed_since = now + timedelta(seconds=max(0, config().jobs.lease - SILENT_AFTER))
    sql = f"""
        SELECT upstream, count(*) FROM {Delivery._meta.db_table}
        WHERE state = 'running' AND upstream IN ({rows.marks(names)}) AND sender <> %s AND lease_until > %s
        GROUP BY upstream
    """
    return dict(rows.fetch(sql, [*names, sender, connection.ops.adapt_datetimefield_value(renewed_since)]))


def share(limiter: Limiter, concurrency: float, sender: str, now: float) -> float:
    """This sender's share of the concurrency. Without shares, one sender could keep every slot."""
    if concurrency == math.inf:
        return math.inf
    active = {name: at for name, at in limiter.senders.items() if at > now - SHARES_FOR}
    if active.get(sender, 0) < now - SHARES_FOR / 2:
        limiter.senders = active = active | {sender: now}
    return math.ceil(concurrency / len(active))


def within_rate(
    limiter: Limiter, text: str | None, refunds: Sequence[float], now: float
) -> tuple[float, float]:
    """How many attempts the rate allows now and, if that is none, the seconds until it allows one."""
    if not text:
        return math.inf, 0
    rate = Rate.read(text)
    for counted_at in refunds:
        limiter.starts = rate.removed(limiter.starts, counted_at)
    # The configured period may have been longer when these starts were counted.
    limiter.starts = rate.adopted(limiter.starts, now)
    room = rate.room(limiter.starts, now)
    return room, 0 if room > 0 else rate.opens_at(limiter.starts, now) - now


def _lock(names: Collection[str]) -> dict[str, Limiter]:
    if not names:
        return {}
    sql = f"SELECT {_ROWS.columns} FROM {_ROWS.table} WHERE upstream IN ({rows.marks(names)})"
    found = _ROWS.instances(f"{sql} {rows.locking('FOR UPDATE SKIP LOCKED')}", [*names])
    return {limiter.upstream: limiter for limiter in found}


def _state(limiter: Limiter) -> list[object]:
    return [getattr(limiter, name) for name in _FIELDS]
