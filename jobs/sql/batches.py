"""Writes model instances in plain SQL, for the paths where the ORM's query building is most of the cost."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.models import CharField, JSONField, Model
from django.db.models.functions import Now

from jobs.sql.rows import binary_cursor
from seawall.sql import clock

# Of one statement. SQLite takes 32,766 parameters, and PostgreSQL a message of 1 GB.
MAX_ROWS = 500
MAX_BYTES = 8 * 1024**2
# On PostgreSQL a longer binary value is a parameter of its own. As hex in JSON it takes 20 times its size.
MAX_INLINE = 256 * 1024

_BINARY = (bytes, memoryview)


class Table(NamedTuple):
    """Rows as a subquery, which a statement names `new`."""

    sql: str
    parameters: list[Any]
    values: list[str]  # The expression for each field.
    large: list[bytes]  # The parameters of those expressions.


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
            for new in tables(fields, values):
                selected = ", ".join([*new.values, *[clock.sql()] * len(timed)])
                # Without a WHERE, SQLite takes ON for the start of a join's condition.
                source = f"SELECT {selected} FROM ({new.sql}) AS new WHERE TRUE"
                sql = f"INSERT INTO {options.db_table} ({columns}) {source} ON CONFLICT DO NOTHING"
                stored += _execute(cursor, sql, new)
    if stored == len(rows):
        return {row.pk for row in rows}
    return present(rows) if stored else set()


def insert_copies(like: Model, names: Sequence[str], rows: list[list[Any]]) -> None:
    """Store a copy of `like` for each row of values for the fields `names`. It makes no instances."""
    connection, options = connections[DEFAULT_DB_ALIAS], like._meta
    varying: list[Any] = [*map(options.get_field, names)]
    same = {
        it: value
        for it in options.concrete_fields
        if it not in varying and (value := getattr(like, it.attname)) is not None
    }
    columns = ", ".join(f'"{field.column}"' for field in (*varying, *same))
    shared = [clock.sql() if isinstance(value, Now) else "%s" for value in same.values()]
    values = [field.get_db_prep_save(it, connection) for field, it in same.items() if not isinstance(it, Now)]
    with transaction.mark_for_rollback_on_error(), connection.cursor() as cursor:
        for new in tables(varying, rows):
            sql = f"INSERT INTO {options.db_table} ({columns}) SELECT {', '.join([*new.values, *shared])}"
            cursor.execute(f"{sql} FROM ({new.sql}) AS new", [*values, *new.parameters])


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
    table = options.db_table
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        for new in tables(fields, [[getattr(row, it.attname) for it in fields] for row in rows]):
            pairs = [f'"{field.column}" = {value}' for field, value in zip(fields, new.values, strict=True)]
            changes = ", ".join(pairs[len(keys) :])
            condition = " AND ".join(f"{table}.{pair}" for pair in pairs[: len(keys)])
            _execute(cursor, f"UPDATE {table} SET {changes} FROM ({new.sql}) AS new WHERE {condition}", new)


def _execute(cursor: Any, sql: str, new: Table) -> int:
    """Return the number of rows that were written."""
    if not new.large:
        cursor.execute(sql, new.parameters)
        return int(cursor.rowcount)
    with transaction.atomic(savepoint=False), binary_cursor() as binary:
        # A plan that is made for the given parameters holds another copy of them.
        cursor.execute("SET LOCAL plan_cache_mode = force_generic_plan")
        binary.execute(sql, [*new.large, *new.parameters])
        cursor.execute("SET LOCAL plan_cache_mode = DEFAULT")
        return int(binary.rowcount)


def tables(fields: Sequence[Any], rows: list[list[Any]]) -> Iterator[Table]:
    """The rows, in as many subqueries as their size takes."""
    connection = connections[DEFAULT_DB_ALIAS]
    for batch in _batches(rows):
        selected, large = [f"new.column{n}" for n in range(1, len(fields) + 1)], []
        if connection.vendor == "postgresql":
            for index, value in enumerate(batch[0]):
                if _is_large(value):  # Then the row is alone in its batch.
                    large.append(bytes(value))
                    selected[index], batch[0][index] = "%s", None
            # One parameter holds them all, because psycopg parses and quotes each parameter in Python.
            # Without the LIMIT the planner expects a hundred rows, and for so many it may read a whole table.
            columns = _from_json(tuple(fields))
            sql = f"SELECT {columns} FROM jsonb_array_elements(%s::jsonb) AS item LIMIT {len(batch)}"
            yield Table(sql, [json.dumps(batch, default=_as_text, ensure_ascii=False)], selected, large)
        else:
            marks = f"({', '.join(['%s'] * len(fields))})"
            parameters = [
                None if value is None else field.get_db_prep_save(value, connection)
                for values in batch
                for field, value in zip(fields, values, strict=True)
            ]
            yield Table(f"VALUES {', '.join([marks] * len(batch))}", parameters, selected, large)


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
    return f"\\x{value.hex()}" if isinstance(value, _BINARY) else str(value)


def _is_large(value: Any) -> bool:
    return isinstance(value, _BINARY) and len(value) > MAX_INLINE


def _batches(rows: list[list[Any]]) -> Iterator[list[list[Any]]]:
    """The rows in their order. One that may have a large value is a batch of its own."""
    batch: list[list[Any]] = []
    size = 0
    for values in rows:
        own = sum(len(value) for value in values if isinstance(value, (str, *_BINARY)))
        if batch and (own > MAX_INLINE or len(batch) == MAX_ROWS or size >= MAX_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(values)
        size += MAX_BYTES if own > MAX_INLINE else own
    if batch:
        yield batch
