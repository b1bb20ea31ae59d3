"""Writes and reads a job in plain SQL. Over so many columns the ORM takes twice as long."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.expressions import DatabaseDefault
from django.db.models.functions import Now

from jobs.models import Job
from jobs.storage import prepared
from seawall.sql.transactions import read_committed

Fields = tuple[Any, ...]


def _listed(fields: Fields) -> str:
    return ", ".join(f'"{field.column}"' for field in fields)


_ALL: Fields = tuple(Job._meta.concrete_fields)
# Running a job needs none of these, and parsing timestamps is a large part of the cost of a claim.
_DEFERRED = {"key", "error", "cancel_requested", "cancelled_by", "promoted", "awaited"}
_DEFERRED |= {"created_at", "run_at", "queued_at", "finished_at", "lease_until"}
_LOADED = tuple(field for field in _ALL if field.name not in _DEFERRED)
_NAMES = {field.attname for field in _LOADED}
_STAMPED = tuple(field for field in _ALL if isinstance(field.db_default, Now))
_GIVEN = tuple(field for field in _ALL if field not in _STAMPED)

TABLE = Job._meta.db_table
COLUMNS = _listed(_LOADED)
_INSERT = (
    f"INSERT INTO {TABLE} ({_listed(_GIVEN)}) VALUES ({', '.join(['%s'] * len(_GIVEN))}) "
    f"RETURNING {_listed(_STAMPED)}"
)


def insert(job: Job) -> None:
    if not isinstance(job.run_at, DatabaseDefault):
        job.save(force_insert=True)
        return
    connection = connections[DEFAULT_DB_ALIAS]
    values = [field.get_db_prep_save(getattr(job, field.attname), connection) for field in _GIVEN]
    with transaction.mark_for_rollback_on_error(), connection.cursor() as cursor:
        cursor.execute(_INSERT, values)
        [stamps] = cursor.fetchall()
    for field, stamp in zip(_STAMPED, _converted(connection, _STAMPED, stamps), strict=True):
        setattr(job, field.attname, stamp)
    job._state.adding, job._state.db = False, DEFAULT_DB_ALIAS


def fetch(sql: str, parameters: Sequence[Any]) -> list[Any]:
    with read_committed(), connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        prepared.execute(cursor, sql, parameters)
        return list(cursor.fetchall())  # SQLite commits a write only once all its rows are fetched.


def as_job(row: Sequence[Any]) -> Job:
    """From the values of `COLUMNS`. The other fields are deferred, as with `QuerySet.defer`."""
    return Job.from_db(DEFAULT_DB_ALIAS, _NAMES, _converted(connections[DEFAULT_DB_ALIAS], _LOADED, row))


def _converted(connection: BaseDatabaseWrapper, fields: Fields, row: Sequence[Any]) -> list[Any]:
    values = list(row)
    if connection.vendor != "postgresql":  # psycopg already returns the types that the model uses.
        for index, convert, column in _converters(connection, fields):
            values[index] = convert(values[index], column, connection)
    return values


@lru_cache(maxsize=2)
def _converters(connection: BaseDatabaseWrapper, fields: Fields) -> list[tuple[int, Callable[..., Any], Any]]:
    return [
        (index, convert, column)
        for index, column in enumerate(field.get_col(TABLE) for field in fields)
        for convert in connection.ops.get_db_converters(column)
    ]
