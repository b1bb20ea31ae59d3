"""Concurrency and rate limits that hold across the cluster.

A job over its limit is blocked. When there is room, the blocked job that is first in line is promoted:
it is queued again, and newcomers leave its place free. The limit is checked again when it starts.
"""

import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from django.db import Error, transaction
from django.db.models import QuerySet, Value

from jobs import wakeups
from jobs.models import Job, Limiter, State
from seawall.config import config
from seawall.rates import Log, Rate
from seawall.sql import clock
from seawall.sql.transactions import bounded_transaction

FIELDS = ("name", "queue", "priority", "limit_key", "concurrency", "rate_count", "rate_period", "promoted")
MOST_PROMOTED = 500
MAX_BLOCKED = 2000  # In one statement.


class Limit:
    """One key's account, locked until the surrounding transaction ends."""

    def __init__(self, key: str) -> None:
        self._row, _ = Limiter.objects.select_for_update().get_or_create(key=key)
        self._now = clock.now()  # After the wait for the lock.
        self._jobs = Job.objects.exclude(limit_key="").filter(limit_key=key)  # In the shape of the index.
        self._blocked = self._in_line(State.BLOCKED)

    def admits(self, job: Job) -> bool:
        if job.promoted:
            return self._room(job) > 0
        return not self._blocked.values_list("id")[:1] and self._room(job) > self._promised()

    def block(self, job: Job) -> int:
        """Set aside a job that was not admitted, and with it those that queue behind it. Returns how many."""
        behind = self._in_line(State.QUEUED).select_for_update(skip_locked=True, no_key=True)
        ids = {job.id, *behind.values_list("id", flat=True)[:MAX_BLOCKED]}
        return Job.objects.filter(id__in=ids, state=State.QUEUED).update(state=State.BLOCKED, promoted=False)

    def count(self, started: Job) -> None:
        if rate := started.rate:
            started.counted_at = self._now.timestamp()
            self._keep(rate.added(self._row.starts, started.counted_at))

    def refund(self, started: Job) -> None:
        if started.rate and started.counted_at is not None:
            self._keep(started.rate.removed(self._row.starts, started.counted_at))

    def adopt(self, rate: Rate) -> None:
        """Or the starts made under "100/h" would hold "10/s" back for an hour."""
        self._keep(rate.adopted(self._row.starts, self._now.timestamp()))

    def promote(self) -> int:
        """Queue as many blocked jobs as there is room for, and note when to look again."""
        jobs: list[Job] = []
        look_at = None
        if first := self._blocked.only(*FIELDS).first():
            if (room := min(self._room(first) - self._promised(), MOST_PROMOTED)) > 0:
                jobs = list(self._blocked.select_for_update(skip_locked=True).only(*FIELDS)[:room])
                Job.objects.filter(id__in=[job.id for job in jobs]).update(
                    state=State.QUEUED, promoted=True, queued_at=self._now
                )
                transaction.on_commit(lambda: wakeups.send_for(jobs))
            look_at = self._next_look(first)
        if look_at != self._row.look_at:
            self._row.look_at = look_at
            self._row.save(update_fields=["look_at"])
        return len(jobs)

    def _in_line(self, state: State) -> QuerySet[Job]:
        # `Value` gives `promoted = false`. SQLite would not look a bare `NOT promoted` up in the index.
        return self._jobs.filter(state=state, promoted=Value(False)).order_by("-priority", "run_at", "id")

    def _keep(self, starts: Log) -> None:
        if starts != self._row.starts:
            self._row.starts, self._row.idle_at = starts, _moment(starts[-1][0]) if starts else self._now
            self._row.save(update_fields=["starts", "idle_at"])

    def _room(self, job: Job) -> int:
        room = math.inf
        if job.concurrency is not None:
            room = job.concurrency - self._jobs.filter(state=State.RUNNING).count()
        if rate := job.rate:
            room = min(room, rate.room(self._row.starts, self._now.timestamp()))
        return int(room)

    def _promised(self) -> int:
        """A promise lapses, because the promoted job's queue may have lost its workers."""
        since = self._now - timedelta(seconds=config().jobs.lease)
        return self._jobs.filter(state=State.QUEUED, promoted=Value(True), queued_at__gt=since).count()

    def _next_look(self, first: Job) -> datetime:
        if rate := first.rate:
            opens_at = rate.opens_at(self._row.starts, self._now.timestamp())
            if first.concurrency is None or opens_at > self._now.timestamp():
                return _moment(opens_at)
        # Each job that ends promotes the next. This is for one whose process died in between.
        wait = config().jobs.poll_every if rate else config().jobs.sweep_every
        return self._now + timedelta(seconds=wait)


def promote(key: str) -> int:
    with bounded_transaction(index_scans=True):
        return Limit(key).promote()


def pass_on(job: Job, *, refund: bool = False) -> None:
    """Give the place that `job` had, or was promised, to the next in line. Call it after the commit."""
    if job.limit_key:
        # Upkeep or time makes up for a failure, and what was committed must not be written again.
        with suppress(Error), bounded_transaction(index_scans=True):
            limit = Limit(job.limit_key)
            if refund:
                limit.refund(job)
            limit.promote()


def _moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
