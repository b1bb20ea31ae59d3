"""Writes model instances in plain SQL, for the paths where the ORM's query building is most of the cost."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.models import CharField, JSONField, Model
from django.db.models.functions import Now

# Of one statement. SQLite takes 32,766 parameters, and PostgreSQL a message of 1 GB.
MAX_ROWS = 500
MAX_BYTES = 8 * 1024**2

NOW = {"postgresql": "STATEMENT_TIMESTAMP()", "sqlite": "STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW')"}


def insert(rows: Sequence[Model]) -> set[object]:
    """Store rows that have new primary keys. Returns the keys of those that no unique constraint kept out.

    A field may hold `Now()`. No other expression is understood, and no signal is sent.
    """
    connection, options = connections[DEFAULT_DB_ALIAS], rows[0]._meta
    all_fields = options.concrete_fields
    # Rows share a statement if they agree on which fields are empty, and on which hold `Now()`.
    alike: dict[tuple[tuple[Any, ...], tuple[Any, ...]], list[list[Any]]] = {}
    for row in rows:
        given = {it: value for it in all_fields if (value := getattr(row, it.attname)) is not None}
        timed = tuple(field for field, value in given.items() if isinstance(value, Now))
        for field in timed:
            del given[field]
        alike.setdefault((tuple(given), timed), []).append(list(given.values()))
        row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS
    stored = 0
    with transaction.mark_for_rollback_on_error(), connection.cursor() as cursor:
        for (fields, timed), values in alike.items():
            columns = ", ".join(f'"{field.column}"' for field in (*fields, *timed))
            selected = ", ".join(["*", *[NOW[connection.vendor]] * len(timed)])
            for new, parameters in _tables(fields, values):
                # Without a WHERE, SQLite takes ON for the start of a join's condition.
                source = f"SELECT {selected} FROM ({new}) AS new WHERE TRUE"
                sql = f"INSERT INTO {options.db_table} ({columns}) {source} ON CONFLICT DO NOTHING"
                cursor.execute(sql, parameters)
                stored += cursor.rowcount
    if stored == len(rows):
        return {row.pk for row in rows}
    return present(rows) if stored else set()


def present(rows: Sequence[Model]) -> set[object]:
    """The primary keys of those that are in the table."""
    found = type(rows[0])._base_manager.using(DEFAULT_DB_ALIAS).filter(pk__in=[row.pk for row in rows])
    return set(found.order_by().values_list("pk", flat=True))


def update(rows: Sequence[Model], names: Iterable[str], by: Sequence[str] = ()) -> None:
    """Like `bulk_update`, which builds a CASE expression for each value and so takes ten times as long.

    The rows are found by their primary keys, or else by the unique fields `by`.
    """
    if not rows:
        return
    options = rows[0]._meta
    keys: list[Any] = [*map(options.get_field, by)] or [options.pk]
    fields: list[Any] = [*keys, *map(options.get_field, names)]
    pairs = [f'"{field.column}" = new.column{n}' for n, field in enumerate(fields, 1)]
    table, changes = options.db_table, ", ".join(pairs[len(keys) :])
    condition = " AND ".join(f"{table}.{pair}" for pair in pairs[: len(keys)])
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        for new, parameters in _tables(fields, [[getattr(row, it.attname) for it in fields] for row in rows]):
            cursor.execute(f"UPDATE {table} SET {changes} FROM ({new}) AS new WHERE {condition}", parameters)


def _tables(fields: Sequence[Any], rows: list[list[Any]]) -> Iterator[tuple[str, list[Any]]]:
    """The rows as subqueries, each with its parameters. The columns are named column1, column2 and so on."""
    connection = connections[DEFAULT_DB_ALIAS]
    for batch in _batches(rows):
        if connection.vendor == "postgresql":
            # One parameter holds them all, because psycopg parses and quotes each parameter in Python.
            # Without the LIMIT the planner expects a hundred rows, and for so many it may read a whole table.
            columns = _from_json(tuple(fields))
            sql = f"SELECT {columns} FROM jsonb_array_elements(%s::jsonb) AS item LIMIT {len(batch)}"
            yield sql, [json.dumps(batch, default=_as_text, ensure_ascii=False)]
        else:
            marks = f"({', '.join(['%s'] * len(fields))})"
            parameters = [
                None if value is None else field.get_db_prep_save(value, connection)
                for values in batch
                for field, value in zip(fields, values, strict=True)
            ]
            yield f"VALUES {', '.join([marks] * len(batch))}", parameters


@cache
def _from_json(fields: tuple[Any, ...]) -> str:
    def column(index: int, field: Any) -> str:
        if isinstance(field, JSONField):
            return f"NULLIF(item -> {index}, 'null')"
        # A cast to varchar(n) would cut a longer value short, where an assignment refuses it.
        kind = "text" if isinstance(field, CharField) else field.cast_db_type(connections[DEFAULT_DB_ALIAS])
        return f"(item ->> {index})::{kind}"

    return ", ".join(f"{column(index, field)} AS column{index + 1}" for index, field in enumerate(fields))


def _as_text(value: object) -> str:
    return f"\\x{value.hex()}" if isinstance(value, bytes | memoryview) else str(value)


def _batches(rows: list[list[Any]]) -> Iterator[list[list[Any]]]:
    start = size = 0
    for end, values in enumerate(rows, 1):
        size += sum(len(value) for value in values if isinstance(value, bytes))
        if end == len(rows) or end - start == MAX_ROWS or size >= MAX_BYTES:
            yield rows[start:end]
            start, size = end, 0
