"""Writes and reads a whole job in plain SQL. Over so many columns the ORM takes twice as long."""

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
_NAMES = [field.attname for field in _ALL]
_STAMPED = tuple(field for field in _ALL if isinstance(field.db_default, Now))
_GIVEN = tuple(field for field in _ALL if field not in _STAMPED)

TABLE = Job._meta.db_table
COLUMNS = _listed(_ALL)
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


def later_sql() -> str:
    """SQL for the database's time plus one parameter, in seconds."""
    if connections[DEFAULT_DB_ALIAS].vendor == "postgresql":
        return "STATEMENT_TIMESTAMP() + %s * INTERVAL '1 second'"
    return "STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW', %s || ' seconds')"


def as_job(row: Sequence[Any]) -> Job:
    """From the values of `COLUMNS`."""
    return Job.from_db(DEFAULT_DB_ALIAS, _NAMES, _converted(connections[DEFAULT_DB_ALIAS], _ALL, row))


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
