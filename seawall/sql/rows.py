"""Reads and changes rows in plain SQL, and keeps one bad row from failing the others."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar
from uuid import UUID

from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models import Model

T = TypeVar("T")


def marks(values: Collection[object]) -> str:
    """The placeholders for an IN clause."""
    return ", ".join(["%s"] * len(values))


def fetch(sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
    """Run a statement, and return its rows, if it has any. A UUID is passed as both databases take it."""
    with connection.cursor() as cursor:
        cursor.execute(sql, [it.hex if isinstance(it, UUID) else it for it in parameters])
        return cursor.fetchall() if cursor.description else []


def as_uuid(value: UUID | str) -> UUID:
    """SQLite gives text."""
    return value if isinstance(value, UUID) else UUID(value)


def locking(clause: str) -> str:
    """SQLite has no row locks, because it has one writer at a time."""
    return clause if connection.vendor == "postgresql" else ""


def read_binary(row: Model, name: str) -> bytes:
    """The value of a binary field that may be large."""
    return bytes(type(row)._base_manager.values_list(name, flat=True).get(pk=row.pk))


def isolating(
    work: Callable[[Sequence[T]], object], items: Sequence[T], on_error: Callable[[T, Exception], object]
) -> None:
    """Do the work for each item in a savepoint of its own. A failure of the database itself is raised."""
    for item in items:
        try:
            with transaction.atomic():
                work([item])
        except Exception as error:
            # Python's sqlite3 reports text that it cannot decode as an OperationalError without a code.
            is_undecodable = connection.vendor == "sqlite" and not hasattr(
                error.__cause__, "sqlite_errorcode"
            )
            if isinstance(error, OperationalError | InterfaceError) and not is_undecodable:
                raise
            on_error(item, error)
