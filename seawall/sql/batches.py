"""Writes model instances in plain SQL, for the paths where the ORM's query building is most of the cost."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.models import Model
from django.db.models.functions import Now

# Of one statement. SQLite takes 32,766 parameters, and PostgreSQL a message of 1 GB.
MAX_ROWS = 500
MAX_BYTES = 8 * 1024**2

NOW = {"postgresql": "STATEMENT_TIMESTAMP()", "sqlite": "STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW')"}


def insert(row: Model) -> bool:
    """Store a row that has its primary key. False if a unique constraint kept it out.

    A field may hold `Now()`. No other expression is understood, and no signal is sent.
    """
    connection = connections[DEFAULT_DB_ALIAS]
    columns, marks, values = [], [], []
    for field in row._meta.concrete_fields:
        if (value := getattr(row, field.attname)) is None:
            continue
        columns.append(f'"{field.column}"')
        if isinstance(value, Now):
            marks.append(NOW[connection.vendor])
        else:
            marks.append("%s")
            values.append(field.get_db_prep_save(value, connection))
    sql = f"INSERT INTO {row._meta.db_table} ({', '.join(columns)}) VALUES ({', '.join(marks)})"
    with transaction.mark_for_rollback_on_error(), connection.cursor() as cursor:
        cursor.execute(f"{sql} ON CONFLICT DO NOTHING", values)
        row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS
        return bool(cursor.rowcount)


def update(rows: Sequence[Model], names: Iterable[str]) -> None:
    """Like `bulk_update`, which builds a CASE expression for each value and so takes ten times as long."""
    if not rows:
        return
    connection, options = connections[DEFAULT_DB_ALIAS], rows[0]._meta
    fields: list[Any] = [options.pk, *map(options.get_field, names)]
    new = [f"new.column{number}" for number in range(1, len(fields) + 1)]
    if connection.vendor == "postgresql":  # It takes a column of NULLs for text.
        new = [f"{value}::{field.cast_db_type(connection)}" for value, field in zip(new, fields, strict=True)]
    changes = ", ".join(
        f'"{field.column}" = {value}' for field, value in zip(fields[1:], new[1:], strict=True)
    )
    table, marks = options.db_table, f"({', '.join(['%s'] * len(fields))})"
    with connection.cursor() as cursor:
        for batch in _batches([[getattr(row, field.attname) for field in fields] for row in rows]):
            cursor.execute(
                f"UPDATE {table} SET {changes} FROM (VALUES {', '.join([marks] * len(batch))}) AS new "
                f'WHERE {table}."{fields[0].column}" = {new[0]}',
                [
                    None if value is None else field.get_db_prep_save(value, connection)
                    for values in batch
                    for field, value in zip(fields, values, strict=True)
                ],
            )


def _batches(rows: list[list[Any]]) -> Iterator[list[list[Any]]]:
    start = size = 0
    for end, values in enumerate(rows, 1):
        size += sum(len(value) for value in values if isinstance(value, bytes))
        if end == len(rows) or end - start == MAX_ROWS or size >= MAX_BYTES:
            yield rows[start:end]
            start, size = end, 0
