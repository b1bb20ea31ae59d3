"""Lines: the jobs with one order key, or one debounce key, run one at a time by their `place`.

Places are given out under a lock that lasts until the commit. So no job ever appears ahead of one that is
already visible, and the first unfinished job of a line can start without any lock. That matters because the
lock's holder is a caller's transaction, for which a worker must not wait.

A worker that meets a job out of turn makes it wait, and sets `holds_others` on the first job. Both that and
the first job's end write its row, so whichever comes second sees the other. Whoever then finds the flag on
a job that has left the line passes it on to the next job, and queues that.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import count
from uuid import UUID

from django.db import Error, transaction
from django.db.models import Case, F, Q, QuerySet, Value, When
from django.db.models.functions import Now

from jobs.config import config
from jobs.models import Job, Line, State
from jobs.models.job import HAS_LEFT_ITS_LINE, IN_A_LINE
from jobs.sql import batches, prepared, rows
from jobs.storage import limits, wakeups
from seawall.sql import clock
from seawall.sql.transactions import LockTimeout, bounded_transaction

BATCH = 500
MAX_LOCK_WAIT = 0.05

_TABLE = Job._meta.db_table
_IN_A_LINE = (
    "NOT (line = '') AND NOT (state = 'succeeded') AND NOT (state = 'cancelled')"  # As the index has it.
)
# A statement that locks a row sees its latest place, but the others as they were when it began. So it would
# be wrong to ask that no job is ahead: one may have got its place meanwhile, together with this one.
IS_NEXT = f"""(line = '' OR place = (
    SELECT place FROM {_TABLE} AS first WHERE {_IN_A_LINE} AND line = {_TABLE}.line AND place IS NOT NULL
    ORDER BY place LIMIT 1
))"""
# It changes both rows or neither. If the next job has ended meanwhile it still gets the flag, to pass on.
_PASS_ON = f"""
    WITH next AS (
        SELECT id FROM {_TABLE} WHERE {_IN_A_LINE} AND line = %s AND place IS NOT NULL ORDER BY place LIMIT 1
    ), own AS (
        SELECT id FROM {_TABLE} WHERE id = %s AND holds_others {{lock}}
    ), locked AS (
        SELECT id FROM {_TABLE} WHERE id = (SELECT id FROM next) AND EXISTS (SELECT 1 FROM own) {{lock}}
    )
    UPDATE {_TABLE} SET
        holds_others = id <> (SELECT id FROM own) OR ({_IN_A_LINE} AND place IS NOT NULL),
        state = CASE WHEN state = 'waiting' AND place IS NOT NULL THEN 'queued' ELSE state END,
        queued_at = CASE WHEN state = 'waiting' THEN {{now}} ELSE queued_at END
    WHERE id IN ((SELECT id FROM own), (SELECT id FROM locked))
        AND (EXISTS (SELECT 1 FROM locked) OR NOT EXISTS (SELECT 1 FROM next)) AND {{unflushed}}
    RETURNING state, queue, priority
"""


def unfinished(*lines: str) -> QuerySet[Job]:
    return Job.objects.filter(IN_A_LINE, line__in=lines)


def in_order(line: str) -> QuerySet[Job]:
    """The jobs that have a place, of which the first holds back the others."""
    return unfinished(line).filter(place__isnull=False).order_by("place")


def give_places(jobs: Sequence[Job]) -> None:
    """Other transactions that add to these lines now wait for this one."""
    wanted = Counter(job.line for job in jobs)
    ordered, places = sorted(wanted.items()), {}  # The order prevents deadlocks.
    for start in range(0, len(ordered), BATCH):
        batch = ordered[start : start + BATCH]
        sql = f"""
            INSERT INTO {Line._meta.db_table} AS line (name, length)
            VALUES {", ".join(["(%s, %s)"] * len(batch))}
            ON CONFLICT (name) DO UPDATE SET length = line.length + excluded.length RETURNING name, length
        """
        for name, length in rows.fetch(sql, [value for pair in batch for value in pair]):
            places[name] = count(length - wanted[name])
    for job in jobs:
        job.place = next(places[job.line])


def next_place(line: str) -> int | None:
    give_places([job := Job(line=line)])
    return job.place


def admits(job: Job) -> bool:
    """Whether it is this queued job's turn. If not, it leaves its queue, with those behind it."""
    place = job.place
    try:
        with bounded_transaction(index_scans=True, lock_timeout=MAX_LOCK_WAIT):
            if job.place is None:
                _place_due_jobs(job)
            first = in_order(job.line).only("place", "state", "queue", "priority").first()
            if first is None or job.place is None or first.id == job.id:
                return first is not None and first.id == job.id
            if _flag(job.line, first):
                _take_out(job, Q(place__gt=first.place), state=State.WAITING)
                return False
    except LockTimeout:
        job.place = place  # One that it has just got is rolled back.
        with bounded_transaction(index_scans=True):
            later = Now() + timedelta(seconds=2 * config().jobs.poll_every)
            _take_out(job, Q(), state=State.SCHEDULED, run_at=later)
    return False


def release(job: Job) -> None:
    """Call it in the transaction in which a job may have left its line."""

    def after_commit() -> None:
        with suppress(Error):  # The flag stays, so `pass_on_overdue` does it.
            pass_on(job.id, job.line)

    if job.line:
        transaction.on_commit(after_commit)


def pass_on(job_id: UUID, line: str) -> bool:
    """If PostgreSQL loses this write in a crash, the flag is still there for `pass_on_overdue`."""
    lock = rows.locking("FOR NO KEY UPDATE SKIP LOCKED")
    sql = _PASS_ON.format(lock=lock, now=clock.sql(), unflushed=prepared.unflushed())
    changed = prepared.fetch(sql, [line, job_id.hex])
    for state, queue, priority in changed:
        if state == State.QUEUED:
            wakeups.send_again(queue, priority)
    return bool(changed)


def pass_on_overdue() -> int:
    """For the jobs whose process died, or met a lock, before it had done so."""
    left = Job.objects.filter(HAS_LEFT_ITS_LINE, holds_others=True).order_by("id")
    return sum(pass_on(*each) for each in list(left.values_list("id", "line")[:BATCH]))


def _place_due_jobs(job: Job) -> None:
    """A job that was delayed, or waited for others, joins its line only now, and has held nothing back."""
    next_place(job.line)  # Only for the lock.
    due = unfinished(job.line).filter(state=State.QUEUED, place=None).order_by("run_at", "id")
    joining = list(due.select_for_update(no_key=True).only("line")[:BATCH])
    give_places(joining)
    batches.update(joining, ["place"])
    job.refresh_from_db(fields=["place"])


def _flag(line: str, first: Job) -> bool:
    """False if it has ended meanwhile. If the job before it has only just ended, it is queued here."""
    state = Case(When(state=State.WAITING, then=Value(State.QUEUED)), default=F("state"))
    if first.state == State.WAITING:
        transaction.on_commit(lambda: wakeups.send_again(first.queue, first.priority))
    return bool(
        unfinished(line).filter(id=first.id, place=first.place).update(holds_others=True, state=state)
    )


def _take_out(job: Job, condition: Q, **changes: object) -> None:
    """Take the job and the next ones of its line out of their queues."""
    near = Q(place=None) if job.place is None else Q(place__range=(job.place, job.place + BATCH))
    queued = unfinished(job.line).filter(near, condition, state=State.QUEUED)
    locked = queued.select_for_update(skip_locked=True, no_key=True)
    taken = list(locked.only("limit_key", "promoted")[: BATCH + 1])
    Job.objects.filter(id__in=[each.id for each in taken]).update(promoted=False, **changes)
    for each in {each.limit_key: each for each in taken if each.promoted}.values():
        transaction.on_commit(partial(limits.promote_next, each))
