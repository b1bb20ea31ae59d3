"""Who may run a job. A claim is random, and lasts while its lease is renewed."""

from collections.abc import Collection
from datetime import timedelta
from uuid import UUID, uuid4

from django.db import connection
from django.db.models import QuerySet
from django.db.models.functions import Now

from jobs import rows
from jobs.database import later_sql
from jobs.models import Job, PausedQueue, State
from jobs.rows import COLUMNS, TABLE
from seawall.config import config
from seawall.sql.transactions import idle_limit

_UNPAUSED = (
    f"NOT EXISTS (SELECT 1 FROM {PausedQueue._meta.db_table} AS paused WHERE paused.name = {TABLE}.queue)"
)
_UNLIMITED = "limit_key = ''"
# Or a killed process's statement would run on, with the job's row locked. A server on Windows cannot check.
_CHECK_CLIENT_EVERY = "CASE WHEN version() ~ 'Visual C|windows|mingw' THEN '0' ELSE '1s' END"


def claim(job_id: UUID, worker: str, task_id: str = "", *, admitted: bool = False) -> Job | None:
    """Start an attempt, unless the job is no longer queued. Of any number of rivals, one succeeds.

    A job in a paused queue is left alone, and so is one with a limit until it has been `admitted`.
    """
    # Raw, because the ORM needs a second statement to read what it updated.
    return rows.returned_by(
        f"""
        UPDATE {TABLE}
        SET state = 'running', attempt = attempt + 1, claim = %s, worker = %s, task_id = %s,
            promoted = FALSE, started_at = {later_sql()}, lease_until = {later_sql()}
        WHERE id = %s AND state = 'queued' AND {_UNPAUSED} AND {"TRUE" if admitted else _UNLIMITED}
        RETURNING {COLUMNS}
        """,
        [uuid4().hex, worker[:255], task_id[:64], 0, config().jobs.lease, job_id.hex],
    )


def held(job: Job) -> QuerySet[Job]:
    """The job's row, as long as this claim on it stands. Every outcome is written through this."""
    return Job.objects.filter(id=job.id, claim=job.claim)


def pin(job: Job, hard_limit: float) -> bool:
    """Keep the sweeper off the row until this transaction ends. False if the claim is already lost."""
    if connection.vendor != "postgresql":
        return held(job).exists()  # The transaction has SQLite's only write lock.
    with connection.cursor() as cursor:
        # The weakest lock: heartbeats pass it, and the sweeper's FOR UPDATE does not.
        cursor.execute(
            f"""
            SELECT set_config('application_name', %s, TRUE),
                   set_config('idle_in_transaction_session_timeout', %s, TRUE),
                   set_config('client_connection_check_interval', {_CHECK_CLIENT_EVERY}, TRUE)
            FROM {TABLE} WHERE id = %s AND claim = %s FOR KEY SHARE
            """,
            [_session_name(job), str(idle_limit(hard_limit)), job.id, job.claim],
        )
        return cursor.fetchone() is not None


def unpin(job: Job) -> None:
    """End the transaction of another process's atomic job, undoing its writes. PostgreSQL only."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = %s AND usename = current_user",
            [_session_name(job)],
        )


def running_as(worker: str, task_ids: Collection[str]) -> QuerySet[Job]:
    # A broker can hand one message to two workers, so the task's id alone does not say who runs it.
    return Job.objects.filter(state=State.RUNNING, worker=worker[:255], task_id__in=task_ids)


def renew(worker: str, task_ids: Collection[str]) -> None:
    if not task_ids:
        return
    mine, lease = running_as(worker, task_ids), config().jobs.lease
    if connection.vendor != "postgresql":
        mine.update(lease_until=Now() + timedelta(seconds=lease))
        return
    # One row that somebody's transaction holds must not keep the others waiting. The sweeper skips it too.
    chosen, parameters = mine.values("id").query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {TABLE} SET lease_until = {later_sql()} "
            f"WHERE id IN ({chosen} FOR NO KEY UPDATE SKIP LOCKED)",
            [lease, *parameters],
        )


def _session_name(job: Job) -> str:
    return f"seawall claim {job.claim}"
