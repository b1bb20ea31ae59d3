"""Turns rows of plain SQL into model instances, and back. Over many columns the ORM takes twice as long."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.models import Model
from django.db.models.expressions import DatabaseDefault
from django.db.models.functions import Now

from jobs.sql import batches, rows

M = TypeVar("M", bound=Model)


class Mapper(Generic[M]):
    """Some of a model's fields, or else all. The others are deferred, as with `QuerySet.only`."""

    def __init__(self, model: type[M], names: Iterable[str] | None = None) -> None:
        chosen = None if names is None else {model._meta.get_field(name) for name in names}
        self._model = model
        self._fields: list[Any] = [it for it in model._meta.concrete_fields if not chosen or it in chosen]
        self._names = {field.attname for field in self._fields}
        self.table = model._meta.db_table
        self.columns = _listed(self._fields)
        # What `insert` needs. The database fills in the fields whose default is its time.
        self._stamped = [field for field in self._fields if isinstance(field.db_default, Now)]
        self._given = [field for field in self._fields if field not in self._stamped]
        self._insert = (
            f"INSERT INTO {self.table} ({_listed(self._given)}) VALUES ({rows.marks(self._given)}) "
            f"ON CONFLICT DO NOTHING RETURNING {_listed(self._stamped)}"
        )

    def instance(self, row: Sequence[Any]) -> M:
        """From the values of `columns`."""
        return self._model.from_db(DEFAULT_DB_ALIAS, self._names, _converted(self._fields, row))

    def instances(self, sql: str, parameters: Sequence[Any]) -> list[M]:
        """Run a statement that returns `columns`."""
        return [self.instance(row) for row in rows.fetch(sql, parameters)]

    def can_insert(self, new: M) -> bool:
        """Whether it leaves its times to the database, as `insert` needs."""
        return all(isinstance(getattr(new, field.attname), DatabaseDefault) for field in self._stamped)

    def insert(self, new: M) -> bool:
        """Store one row, and read back its times. False if a unique constraint has kept it out."""
        connection = connections[DEFAULT_DB_ALIAS]
        values = [field.get_db_prep_save(getattr(new, field.attname), connection) for field in self._given]
        with transaction.mark_for_rollback_on_error(), connection.cursor() as cursor:
            cursor.execute(self._insert, values)
            stored = cursor.fetchall()
        for stamps in stored:
            self._stamp(new, stamps)
        return bool(stored)

    def insert_all(self, new: Sequence[M]) -> None:
        """The same for many rows, which have UUIDs and no binary fields. A conflict is an error."""
        by_id = {each.pk: each for each in new}
        values = [[getattr(each, field.attname) for field in self._given] for each in new]
        for table in batches.tables(self._given, values):
            sql = f"""
                INSERT INTO {self.table} ({_listed(self._given)}) SELECT {", ".join(table.values)}
                FROM ({table.sql}) AS new RETURNING id, {_listed(self._stamped)}
            """
            with transaction.mark_for_rollback_on_error():
                for id, *stamps in rows.fetch(sql, table.parameters):
                    self._stamp(by_id[rows.as_uuid(id)], stamps)

    def _stamp(self, new: M, stamps: Sequence[Any]) -> None:
        for field, stamp in zip(self._stamped, _converted(self._stamped, stamps), strict=True):
            setattr(new, field.attname, stamp)
        new._state.adding, new._state.db = False, DEFAULT_DB_ALIAS


def _listed(fields: Iterable[Any]) -> str:
    return ", ".join(f'"{field.column}"' for field in fields)


# For each mapper's list of fields and each kind of database: a value's index, its converter and its column.
# Mappers are constants, so the id of a list is never used again.
_converters: dict[tuple[int, str], list[tuple[int, Callable[..., Any], Any]]] = {}


def _converted(fields: list[Any], row: Sequence[Any]) -> list[Any]:
    connection, values = connections[DEFAULT_DB_ALIAS], list(row)
    if (key := (id(fields), connection.vendor)) not in _converters:
        _converters[key] = [
            (index, convert, column)
            for index, column in enumerate(field.cached_col for field in fields)
            for convert in connection.ops.get_db_converters(column) + column.get_db_converters(connection)
        ]
    for index, convert, column in _converters[key]:
        values[index] = convert(values[index], column, connection)
    return values
