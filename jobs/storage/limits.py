"""Concurrency and rate limits that hold across the cluster.

A job over its limit is blocked. When a permit is free, the first blocked job is promoted: it is queued again,
and the permit is reserved for it for one lease. In the first half of that time it starts without another
check, unless it has a rate, because starts are counted against a rate under the limit's lock.
"""

import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from django.db import Error, connection, transaction
from django.db.models import QuerySet, Value

from jobs.config import config
from jobs.models import Job, Limiter, State
from jobs.sql import prepared
from jobs.storage import wakeups
from seawall.limits.rates import Log, Rate
from seawall.sql import clock
from seawall.sql.transactions import bounded_transaction

FIELDS = ("name", "queue", "priority", "limit_key", "concurrency", "rate_count", "rate_period", "promoted")
MAX_PROMOTED = 500
MAX_BLOCKED = 500  # In one statement.

_OF_KEY = f"FROM {Job._meta.db_table} WHERE NOT (limit_key = '') AND limit_key = %s"
_RUNNING = f"(SELECT COUNT(*) {_OF_KEY} AND state = 'running')"
# A reservation expires, because the promoted job's queue may have no workers left.
_RESERVED = f"""(
    SELECT COUNT(*) {_OF_KEY} AND state = 'queued' AND promoted = TRUE AND id <> %s AND queued_at > {{expiry}}
)"""
_HAND_OVER = f"""
    UPDATE {Job._meta.db_table} SET state = 'queued', promoted = TRUE, queued_at = {{now}}
    WHERE id = (
        SELECT id {_OF_KEY} AND state = 'blocked' AND promoted = FALSE
        ORDER BY priority DESC, run_at, id LIMIT 1 {{lock}}
    ) AND rate_count IS NULL AND concurrency > {_RUNNING} + {_RESERVED}
    RETURNING queue, priority
"""


class Limit:
    """The state of one limit key, locked until the surrounding transaction ends."""

    def __init__(self, key: str) -> None:
        self._row, _ = Limiter.objects.select_for_update().get_or_create(key=key)
        self._now = clock.now()  # After the wait for the lock.
        # This matches the partial index.
        self._jobs = Job.objects.exclude(limit_key="").filter(limit_key=key)
        self._blocked = self._in_order(State.BLOCKED)

    def admits(self, job: Job) -> bool:
        if not job.promoted and self._blocked.values_list("id")[:1]:
            return False
        return self._free_permits(job, with_its_own=True) > 0

    def block(self, job: Job) -> int:
        """Block a job that was not admitted, and the queued jobs with the same key. Returns how many."""
        behind = self._in_order(State.QUEUED).select_for_update(skip_locked=True, no_key=True)
        ids = {job.id, *behind.values_list("id", flat=True)[:MAX_BLOCKED]}
        return Job.objects.filter(id__in=ids, state=State.QUEUED).update(state=State.BLOCKED, promoted=False)

    def count(self, started: Job) -> None:
        if rate := started.rate:
            started.counted_at = self._now.timestamp()
            self._save_starts(rate.added(self._row.starts, started.counted_at))

    def refund(self, started: Job) -> None:
        if started.rate and started.counted_at is not None:
            self._save_starts(started.rate.removed(self._row.starts, started.counted_at))

    def adopt(self, rate: Rate) -> None:
        """Switch to a new rate. Otherwise starts under "100/h" would hold "10/s" back for an hour."""
        self._save_starts(rate.adopted(self._row.starts, self._now.timestamp()))

    def promote(self) -> int:
        """Queue a blocked job for each free permit, and store when to check again."""
        jobs: list[Job] = []
        look_at = None
        if first := self._blocked.only(*FIELDS).first():
            if (room := min(self._free_permits(first), MAX_PROMOTED)) > 0:
                jobs = list(self._blocked.select_for_update(skip_locked=True).only(*FIELDS)[:room])
                Job.objects.filter(id__in=[job.id for job in jobs]).update(
                    state=State.QUEUED, promoted=True, queued_at=self._now
                )
                transaction.on_commit(lambda: wakeups.send_again_for(jobs))
            look_at = self._next_check(first)
        if look_at and self._row.look_at and self._now < self._row.look_at <= look_at:
            look_at = self._row.look_at  # An earlier check does no harm, and this saves a write.
        if look_at != self._row.look_at:
            self._row.look_at = look_at
            self._row.save(update_fields=["look_at"])
        return len(jobs)

    def _in_order(self, state: State) -> QuerySet[Job]:
        # `Value` gives `promoted = false`. SQLite would not look a bare `NOT promoted` up in the index.
        return self._jobs.filter(state=state, promoted=Value(False)).order_by("-priority", "run_at", "id")

    def _save_starts(self, starts: Log) -> None:
        if starts != self._row.starts:
            self._row.starts, self._row.idle_at = starts, _moment(starts[-1][0]) if starts else self._now
            self._row.save(update_fields=["starts", "idle_at"])

    def _free_permits(self, job: Job, *, with_its_own: bool = False) -> int:
        """The number of permits that are neither in use nor reserved, under the limits of `job`.

        A job that was read as blocked may have been handed a permit since, which is free only for itself.
        """
        # In one statement, so that a promoted job that starts meanwhile is counted once.
        counts = f"SELECT {_RUNNING}, {_RESERVED}".format(expiry=clock.sql(-config().jobs.lease))
        own = job.id if with_its_own else UUID(int=0)
        [(running, reserved)] = prepared.fetch(counts, [self._row.key, self._row.key, own.hex])
        room = math.inf if job.concurrency is None else job.concurrency - running
        if rate := job.rate:
            room = min(room, rate.room(self._row.starts, self._now.timestamp()))
        return int(room - reserved)

    def _next_check(self, first: Job) -> datetime:
        if rate := first.rate:
            opens_at = rate.opens_at(self._row.starts, self._now.timestamp())
            if first.concurrency is None or opens_at > self._now.timestamp():
                return _moment(opens_at)
        # Each job that ends promotes the next. This check is for a process that dies before it does so.
        wait = config().jobs.poll_every if rate else config().jobs.sweep_every
        return self._now + timedelta(seconds=wait)


def promote(key: str) -> int:
    with bounded_transaction(index_scans=True):
        return Limit(key).promote()


def release(job: Job, *, refund: bool = False) -> None:
    """Give a running job's permit to the next blocked job. Call it in the transaction that ends the attempt.

    Without a rate, one job replaces another and the count stays the same, so no lock is needed. Jobs that end
    together would otherwise wait for that lock while their permits went unused.
    """
    if not job.limit_key:
        return
    lock = "FOR NO KEY UPDATE SKIP LOCKED" if connection.vendor == "postgresql" else ""
    hand_over = _HAND_OVER.format(now=clock.sql(), expiry=clock.sql(-config().jobs.lease), lock=lock)
    if job.rate is None and (promoted := prepared.fetch(hand_over, [*[job.limit_key] * 3, job.id.hex])):
        transaction.on_commit(lambda: wakeups.send(*promoted[0]))
    else:
        transaction.on_commit(lambda: promote_next(job, refund=refund))


def promote_next(job: Job, *, refund: bool = False) -> None:
    """Give the permit that `job` held or had reserved to the next blocked job. Call it after the commit."""
    # Errors are ignored: a periodic check promotes the job later, and the caller must not repeat its write.
    with suppress(Error), bounded_transaction(index_scans=True):
        limit = Limit(job.limit_key)
        if refund:
            limit.refund(job)
        limit.promote()


def _moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
