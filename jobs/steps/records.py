"""Reads and writes a job's steps. A worker that has lost its claim on the job writes nothing."""

from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import QuerySet

from jobs.models import Job, Step
from jobs.sql import prepared, rows
from jobs.sql.mapper import Mapper
from jobs.storage import claims
from seawall import Cancelled
from seawall.sql import clock
from seawall.sql.transactions import read_committed

_STEPS = Mapper(
    Step,
    [
        "id",
        "position",
        "kind",
        "name",
        "wake_at",
        "finished_at",
        "timed_out",
        "stored_result",
        "stored_error",
    ],
)


def load(job: Job) -> list[Step]:
    sql = f"SELECT {_STEPS.columns} FROM {_STEPS.table} WHERE job_id = %s ORDER BY position"
    return [_STEPS.instance(row) for row in prepared.fetch(sql, [job.id.hex])]


def begin(job: Job, position: int, kind: str, name: str, wake_at: datetime | None = None) -> Step:
    """This is recorded first so that a step which may have had its effect is known, even after a crash."""
    moment = "CAST(%s AS timestamptz)" if connection.vendor == "postgresql" else "%s"
    sql = f"""
        INSERT INTO {_STEPS.table} (job_id, position, kind, name, wake_at)
        SELECT id, CAST(%s AS integer), %s, %s, {moment} {_held()} RETURNING {_STEPS.columns}
    """
    values = [position, str(kind), name, connection.ops.adapt_datetimefield_value(wake_at)]
    return _STEPS.instance(_fenced(job, sql, values))


def begin_again(job: Job, step: Step) -> None:
    _update(job, step, f"started_at = {clock.sql()}, stored_error = ''", [])


def finish(job: Job, step: Step, result: str = "", undo: str = "") -> None:
    """The next step's beginning flushes this, before that step can have an effect. An undo is flushed now."""
    changes = f"finished_at = {clock.sql()}, stored_result = %s, stored_undo = %s"
    _update(job, step, changes, [result, undo], "id" if undo else prepared.unflushed())


def note_error(job: Job, step: Step, error: str) -> str | None:
    """Returns its stored result instead if the step has finished. It waits for a commit that is under way."""
    change = "stored_error = CASE WHEN finished_at IS NULL THEN %s ELSE '' END"
    # Not `finished_at IS NOT NULL`, which SQLite 3.40 gets wrong in a RETURNING clause.
    finished_at, result = _update(job, step, change, [error], "finished_at, stored_result")
    return result if finished_at else None


def wait_for_commits(jobs: QuerySet[Job]) -> None:
    """A process may die while a step commits. Until that ends, nobody knows whether to run it or undo it."""
    running = Step.objects.filter(job__in=jobs, kind=Step.Kind.RUN, finished_at=None)
    list(running.select_for_update(no_key=True).order_by("id").values_list("id"))


def renew_allowances(job: Job) -> None:
    """A job that makes progress gets its retries and its allowance of crashes back."""
    if job.failures or job.crashes:
        with read_committed():
            claims.held(job).update(failures=0, crashes=0)


def _update(job: Job, step: Step, changes: str, values: list[Any], returning: str = "id") -> Any:
    sql = f"UPDATE {_STEPS.table} SET {changes} WHERE id = %s AND EXISTS (SELECT 1 {_held()})"
    return _fenced(job, f"{sql} RETURNING {returning}", [*values, step.id])


def _held() -> str:
    # The lock keeps a sweep from ending the job, and so from listing what to undo, until this has committed.
    return f"FROM {claims.TABLE} WHERE id = %s AND claim = %s {rows.locking('FOR KEY SHARE')}"


def _fenced(job: Job, sql: str, values: list[Any]) -> Any:
    assert job.claim is not None
    if not (found := prepared.fetch(sql, [*values, job.id.hex, job.claim.hex])):
        raise Cancelled  # Another worker has the job now.
    return found[0]
