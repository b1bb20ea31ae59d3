"""Claims jobs. A claim is a random fencing token, which is valid while its lease is renewed."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakKeyDictionary

from django.db import DatabaseError, connection, transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from jobs.config import config
from jobs.definition.options import queue_name
from jobs.definition.registry import known_names
from jobs.models import Attempt, Job, PausedQueue, Priority
from jobs.sql import prepared, rows
from jobs.sql.mapper import Mapper
from jobs.storage import lines
from jobs.storage.fairness import Rotation
from seawall.sql import clock
from seawall.sql.transactions import idle_limit, read_committed

TABLE = Job._meta.db_table
# Running a job needs none of these, and parsing timestamps is a large part of the cost of a claim.
_DEFERRED = {"key", "error", "cancel_requested", "cancelled_by", "promoted", "awaited"}
_DEFERRED |= {"created_at", "run_at", "queued_at", "finished_at", "lease_until", "expires_at"}
_DEFERRED |= {"fair_key", "place", "holds_others"}
_CLAIMED = Mapper(Job, {field.name for field in Job._meta.concrete_fields} - _DEFERRED)

# These are raw SQL, because the ORM needs a second statement to read what it has updated.
_PAUSED = f"SELECT 1 FROM {PausedQueue._meta.db_table} AS paused WHERE paused.name"
_SUCCEED = f"""
    done AS (
        UPDATE {TABLE}
        SET state = 'succeeded', claim = NULL, lease_until = NULL, cancel_requested = FALSE, error = '',
            finished_at = STATEMENT_TIMESTAMP(), stored_checkpoint = '', stored_result = %s,
            progress = %s, progress_note = %s
        WHERE id = %s AND claim = %s
        RETURNING id, attempt, worker, task_id, started_at
    ), recorded AS (
        INSERT INTO {Attempt._meta.db_table}
            (job_id, number, worker, task_id, started_at, outcome, error, traceback)
        SELECT *, 'succeeded', '', '' FROM done
    )
"""
_IN_TURN = "ORDER BY priority DESC, fair_key, run_at, id"
# Without this setting, a killed process's statement would keep running with the job's row locked.
_CHECK_CLIENT = "set_config('client_connection_check_interval', %s, TRUE)"
CHECK_CLIENT_EVERY = "1s"
MAX_LOCK_WAIT = 0.5
_INVALID_OR_UNKNOWN = ("22023", "42704")

_checks_client: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()  # By the driver's connection.


class NextJob(NamedTuple):
    id: UUID | None  # None if the queue has no job for this process.
    claimed: Job | None  # That job, if it could be claimed in the same statement.
    has_more: bool  # Whether more jobs may be queued. After a success it is assumed, to save a lookup.
    recorded: bool = False  # Whether the previous job still had its claim, and is now marked as succeeded.
    busy: UUID | None = None  # With no other job to be had, a debounced one that an enqueue has locked.


def claim(job_id: UUID, worker: str, claim: UUID, *, admitted: bool = False) -> Job | None:
    """Start an attempt, unless the job is no longer queued. Of concurrent callers, only one succeeds.

    A job in a paused queue is left alone, as is one that has expired or is out of turn, and one with a limit
    until it has been `admitted`. So is a locked one, because a caller's transaction may hold that lock.
    """
    found = prepared.fetch(
        f"""
        UPDATE {TABLE} SET {_running("%s")} WHERE id = (
            SELECT id FROM {TABLE}
            WHERE id = %s AND state = 'queued' AND NOT EXISTS ({_PAUSED} = {TABLE}.queue)
                AND (%s OR {_within_its_limit()}) AND {_may_start()}
            {rows.locking("FOR NO KEY UPDATE SKIP LOCKED")}
        )
        RETURNING {_CLAIMED.columns}
        """,
        [claim.hex, worker, f"{job_id}.{secrets.token_hex(4)}", job_id.hex, admitted],
    )
    return _CLAIMED.instance(found[0]) if found else None


def next_job(
    queue: str,
    worker: str,
    claim: UUID,
    rotation: Rotation,
    skipped_keys: Sequence[str] = (),
    succeeded: Job | None = None,
) -> NextJob:
    """Find the next job of a queue. On PostgreSQL this also claims it, unless it needs a further check.

    That is the oldest job, at the highest priority, of the fair key after the one that was served last. The
    same statement records the success of the previous job, so a job costs one statement and one commit.
    """
    names = tuple(known_names())
    if connection.vendor != "postgresql":
        return _next_on_sqlite(_queued(names, queue, len(skipped_keys)), skipped_keys, rotation)
    values = [*rotation.last, *skipped_keys, claim.hex, worker, f".{secrets.token_hex(4)}"]
    [(recorded, first, priority, fair_key, busy, has_more, *job)] = prepared.fetch(
        _claim_next(names, queue, len(skipped_keys), succeeded is not None, config().jobs.lease),
        [*_success_values(succeeded), *values] if succeeded else values,
    )
    # After a success, a job that needs a further check is left for the next fetch, and so keeps its turn.
    if job[0] or (first and not succeeded):
        rotation.served(priority, fair_key)
    return NextJob(first, _CLAIMED.instance(job) if job[0] else None, has_more, recorded, busy)


def _next_on_sqlite(queued: str, skipped_keys: Sequence[str], rotation: Rotation) -> NextJob:
    select = f"SELECT id, priority, fair_key {queued.format(skipped=rows.marks(skipped_keys))}"
    if not (found := prepared.fetch(f"{select} {_IN_TURN} LIMIT 2", skipped_keys)):
        return NextJob(None, None, False)
    first, priority, fair_key = found[0]
    if fair_key <= (last := rotation.after(priority)):
        later = f"{select} AND priority = %s AND fair_key > %s {_IN_TURN} LIMIT 1"
        first, _, fair_key = [*prepared.fetch(later, [*skipped_keys, priority, last]), *found][0]
    rotation.served(priority, fair_key)
    return NextJob(UUID(first), None, len(found) > 1)


def release_as_succeeded(job: Job) -> bool:
    """PostgreSQL only. False if the claim is lost."""
    return bool(prepared.fetch(f"WITH {_SUCCEED} SELECT id FROM done", _success_values(job)))


def held(job: Job) -> QuerySet[Job]:
    """The job's row, as long as this claim on it stands. Every outcome is written through this."""
    return Job.objects.filter(id=job.id, claim=job.claim)


def lock(job: Job, hard_limit: float) -> bool:
    """Keep the sweeper off the row until this transaction ends. False if the claim is already lost."""
    if connection.vendor != "postgresql":
        return held(job).exists()  # The transaction has SQLite's only write lock.
    check_client = [CHECK_CLIENT_EVERY] if _can_check_client() else []
    with connection.cursor() as cursor:
        # FOR KEY SHARE is the weakest lock. It lets heartbeats through, but not the sweeper's FOR UPDATE.
        cursor.execute(
            f"""
            SELECT current_setting('transaction_isolation'), set_config('application_name', %s, TRUE),
                   set_config('idle_in_transaction_session_timeout', %s, TRUE)
                   {f", {_CHECK_CLIENT}" if check_client else ""}
            FROM {TABLE} WHERE id = %s AND claim = %s FOR KEY SHARE
            """,
            [_session_name(job), str(idle_limit(hard_limit)), *check_client, job.id, job.claim],
        )
        row = cursor.fetchone()
    job.in_snapshot = row is not None and row[0] in ("repeatable read", "serializable")
    return row is not None


def _can_check_client() -> bool:
    """That depends on the server's version and operating system, so each connection tries it once."""
    if connection.connection not in _checks_client:
        try:
            with transaction.atomic(), connection.cursor() as cursor:
                cursor.execute(f"SELECT {_CHECK_CLIENT}", [CHECK_CLIENT_EVERY])
            _checks_client[connection.connection] = True
        except DatabaseError as error:
            cause = error.__cause__
            if getattr(cause, "sqlstate", getattr(cause, "pgcode", None)) not in _INVALID_OR_UNKNOWN:
                raise
            _checks_client[connection.connection] = False
    return _checks_client[connection.connection]


def end_transaction(job: Job) -> None:
    """End the transaction of another process's atomic job, undoing its writes. PostgreSQL only."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = %s AND usename = current_user",
            [_session_name(job)],
        )


def held_by(claims: Mapping[UUID, UUID]) -> QuerySet[Job]:
    """The rows of those jobs on which these claims still stand. `claims` is by the job's id."""
    return Job.objects.filter(id__in=claims.keys(), claim__in=claims.values())


def renew(claims: Mapping[UUID, UUID]) -> None:
    if not claims:
        return
    mine, lease = held_by(claims), config().jobs.lease
    if connection.vendor != "postgresql":
        mine.update(lease_until=Now() + timedelta(seconds=lease))
        return
    # Skip locked rows, so that one cannot delay the other renewals. The sweeper skips such a row too.
    chosen, parameters = mine.values("id").query.sql_with_params()
    with read_committed(), connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {TABLE} SET lease_until = {clock.sql(lease)} "
            f"WHERE id IN ({chosen} FOR NO KEY UPDATE SKIP LOCKED)",
            parameters,
        )


def _session_name(job: Job) -> str:
    return f"seawall claim {job.claim}"


def _may_start() -> str:
    return f"(expires_at IS NULL OR expires_at > {clock.sql()}) AND {lines.IS_NEXT}"


def _within_its_limit() -> str:
    """SQL that is true of a job that has no limit, or has a recent reservation."""
    recently = clock.sql(-config().jobs.lease / 2)
    return f"(limit_key = '' OR (promoted AND rate_count IS NULL AND queued_at > {recently}))"


def _running(task_id: str) -> str:
    return f"""
        state = 'running', attempt = attempt + 1, promoted = FALSE, expires_at = NULL,
        claim = %s, worker = %s, task_id = {task_id},
        started_at = {clock.sql()}, lease_until = {clock.sql(config().jobs.lease)}
    """


def _success_values(job: Job) -> list[Any]:
    return [job.stored_result, job.progress, job.progress_note, job.id, job.claim]


def _queued(names: Sequence[str], queue: str, skipped_keys: int) -> str:
    """It leaves `{skipped}` to be filled in with the skipped limit keys."""
    # A job that this process does not know is left to one that does. A name has no character to escape.
    known, queue = ", ".join(f"'{name}'" for name in names), queue_name(queue)
    return f"""
        FROM {TABLE}
        WHERE state = 'queued' AND queue = '{queue}' AND NOT EXISTS ({_PAUSED} = '{queue}')
            AND name IN ({known})
            {"AND (promoted OR limit_key NOT IN ({skipped}))" if skipped_keys else ""}
    """


@lru_cache(maxsize=128)
def _claim_next(
    names: tuple[str, ...], queue: str, skipped_keys: int, after_success: bool, _lease: float
) -> str:
    """The text depends on the lease, which is an argument so that the cache tells leases apart."""
    queued = _queued(names, queue, skipped_keys).format(skipped="SELECT UNNEST(skipped) FROM given")
    # Reading `done` makes PostgreSQL update the previous job before it locks the next. In the other order it
    # would hold the next job while it waits for a lock, and could deadlock with an enqueue that depends on
    # both. After a long wait it claims nothing, because the lease would count from the statement's start.
    late = f"SELECT FROM done WHERE CLOCK_TIMESTAMP() > STATEMENT_TIMESTAMP() + INTERVAL '{MAX_LOCK_WAIT} s'"
    in_time = f"AND NOT EXISTS ({late})" if after_success else ""
    is_free = f"{_within_its_limit()} AND {_may_start()}"
    select = f"SELECT id, priority, fair_key, {is_free} AS free {queued} {in_time}"
    locking = f"{_IN_TURN} LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED"
    has_more = "TRUE" if after_success else f"(SELECT id {queued} {_IN_TURN} OFFSET 1 LIMIT 1) IS NOT NULL"
    return f"""
        WITH {f"{_SUCCEED}," if after_success else ""} given AS (
            SELECT ARRAY[{rows.marks(Priority)}]::text[] AS last,
                ARRAY[{", ".join(["%s"] * skipped_keys)}]::text[] AS skipped
        ), top AS (
            SELECT id, priority, line {queued} {_IN_TURN} LIMIT 1
        ), later AS (
            {select} AND priority = (SELECT priority FROM top)
                AND fair_key > (SELECT last[priority + {1 - Priority.LOW}] FROM given, top) {locking}
        ), wrapped AS (
            {select} AND NOT EXISTS (SELECT FROM later) {locking}
        ), first AS (
            SELECT * FROM later UNION ALL SELECT * FROM wrapped
        ), claimed AS (
            UPDATE {TABLE} SET {_running("id || %s")}
            WHERE id = (SELECT id FROM first WHERE free)
            RETURNING {_CLAIMED.columns}
        )
        SELECT {"EXISTS (SELECT FROM done)" if after_success else "FALSE"},
            first.id, first.priority, first.fair_key,
            (SELECT id FROM top WHERE STARTS_WITH(line, 'debounce ')), {has_more}, claimed.*
        FROM (SELECT) AS one LEFT JOIN first ON TRUE LEFT JOIN claimed ON TRUE
    """
