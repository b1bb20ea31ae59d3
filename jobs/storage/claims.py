"""Who may run a job. A claim is random, and lasts while its lease is renewed."""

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

from jobs.definition.decorator import known_names
from jobs.models import Attempt, Job, PausedQueue
from jobs.storage import rows
from jobs.storage.dialects import later_sql
from jobs.storage.rows import COLUMNS, TABLE
from seawall.config import config
from seawall.sql.transactions import idle_limit, read_committed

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
# Or a killed process's statement would run on, with the job's row locked.
_CHECK_CLIENT = "set_config('client_connection_check_interval', %s, TRUE)"
CHECK_CLIENT_EVERY = "1s"
_INVALID_OR_UNKNOWN = ("22023", "42704")

_checks_client: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()  # By the driver's connection.


class FirstInLine(NamedTuple):
    id: UUID | None  # None if the queue has no job for this process.
    claimed: Job | None  # That job, if it could be claimed in the same statement.
    has_followers: bool
    recorded: bool = False  # Whether the job before it still had its claim, and is marked as succeeded.


def claim(job_id: UUID, worker: str, claim: UUID, task_id: str = "", *, admitted: bool = False) -> Job | None:
    """Start an attempt, unless the job is no longer queued. Of any number of rivals, one succeeds.

    A job in a paused queue is left alone, and so is one with a limit until it has been `admitted`.
    """
    found = rows.fetch(
        f"""
        UPDATE {TABLE} SET {_running("%s")}
        WHERE id = %s AND state = 'queued' AND NOT EXISTS ({_PAUSED} = {TABLE}.queue)
            AND (%s OR {_needs_no_check()})
        RETURNING {COLUMNS}
        """,
        [
            *_running_values(worker, claim, task_id[:64] or f"{job_id}.{secrets.token_hex(4)}"),
            job_id.hex,
            admitted,
            -config().jobs.lease / 2,
        ],
    )
    return rows.as_job(found[0]) if found else None


def first_in_line(
    queue: str, worker: str, claim: UUID, skipped_keys: Sequence[str] = (), succeeded: Job | None = None
) -> FirstInLine:
    """Find the next job of a queue. On PostgreSQL, the same statement claims it, if no limit objects.

    There it also records the success of the job before, so that a job costs one statement and one commit.
    """
    names, in_line = tuple(known_names()), [queue, queue, *skipped_keys]
    if connection.vendor != "postgresql":
        ids = rows.fetch(f"SELECT id {_in_line(names, len(skipped_keys))} LIMIT 2", in_line)
        return FirstInLine(UUID(ids[0][0]) if ids else None, None, len(ids) > 1)
    running = _running_values(worker, claim, f".{secrets.token_hex(4)}")
    [(recorded, first, second, *job)] = rows.fetch(
        _succeed_and_claim(names, len(skipped_keys)),
        [*_success_values(succeeded), -config().jobs.lease / 2, *in_line, *running, *in_line],
    )
    return FirstInLine(first, rows.as_job(job) if job[0] else None, second is not None, recorded)


def release_as_succeeded(job: Job) -> bool:
    """PostgreSQL only. False if the claim is lost."""
    return bool(rows.fetch(f"WITH {_SUCCEED} SELECT id FROM done", _success_values(job)))


def held(job: Job) -> QuerySet[Job]:
    """The job's row, as long as this claim on it stands. Every outcome is written through this."""
    return Job.objects.filter(id=job.id, claim=job.claim)


def pin(job: Job, hard_limit: float) -> bool:
    """Keep the sweeper off the row until this transaction ends. False if the claim is already lost."""
    if connection.vendor != "postgresql":
        return held(job).exists()  # The transaction has SQLite's only write lock.
    check_client = [CHECK_CLIENT_EVERY] if _can_check_client() else []
    with connection.cursor() as cursor:
        # The weakest lock: heartbeats pass it, and the sweeper's FOR UPDATE does not.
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


def unpin(job: Job) -> None:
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
    # One row that somebody's transaction holds must not keep the others waiting. The sweeper skips it too.
    chosen, parameters = mine.values("id").query.sql_with_params()
    with read_committed(), connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {TABLE} SET lease_until = {later_sql()} "
            f"WHERE id IN ({chosen} FOR NO KEY UPDATE SKIP LOCKED)",
            [lease, *parameters],
        )


def _session_name(job: Job) -> str:
    return f"seawall claim {job.claim}"


def _needs_no_check() -> str:
    """It has no limit, or a fresh promise of a place. Its parameter is the promise's age limit, negated."""
    return f"(limit_key = '' OR (promoted AND rate_count IS NULL AND queued_at > {later_sql()}))"


def _running(task_id: str) -> str:
    return f"""
        state = 'running', attempt = attempt + 1, promoted = FALSE, claim = %s, worker = %s,
        task_id = {task_id}, started_at = {later_sql()}, lease_until = {later_sql()}
    """


def _running_values(worker: str, claim: UUID, task_id: str) -> list[Any]:
    return [claim.hex, worker, task_id, 0, config().jobs.lease]


def _success_values(job: Job | None) -> list[Any]:
    return [job.stored_result, job.progress, job.progress_note, job.id, job.claim] if job else [None] * 5


def _in_line(names: Sequence[str], skipped_keys: int) -> str:
    # A job that this process does not know is left to one that does. A name has no character to escape.
    known = ", ".join(f"'{name}'" for name in names)
    skipping = f"AND (promoted OR limit_key NOT IN ({', '.join(['%s'] * skipped_keys)}))"
    return f"""
        FROM {TABLE}
        WHERE state = 'queued' AND queue = %s AND NOT EXISTS ({_PAUSED} = %s) AND name IN ({known})
            {skipping if skipped_keys else ""}
        ORDER BY priority DESC, run_at, id
    """


@lru_cache(maxsize=32)
def _succeed_and_claim(names: tuple[str, ...], skipped_keys: int) -> str:
    return f"""
        WITH {_SUCCEED}, first AS (
            SELECT id, {_needs_no_check()} AS free
            {_in_line(names, skipped_keys)} LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
        ), claimed AS (
            UPDATE {TABLE} SET {_running("id || %s")}
            WHERE id = (SELECT id FROM first WHERE free)
            RETURNING {COLUMNS}
        )
        SELECT EXISTS (SELECT FROM done), (SELECT id FROM first),
            (SELECT id {_in_line(names, skipped_keys)} OFFSET 1 LIMIT 1), claimed.*
        FROM (SELECT) AS one LEFT JOIN claimed ON TRUE
    """
