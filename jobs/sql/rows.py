"""Reads and changes rows in plain SQL, and keeps one bad row from failing the others."""

import io
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar
from uuid import UUID

from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models import BinaryField, Model
from django.db.models.functions import Length, Substr

T = TypeVar("T")

# PostgreSQL decompresses a value from its start for each slice, so there must not be many.
MAX_SLICES = 8
MIN_SLICE = 1024**2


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
    """The value of a binary field that may be large. The caller must keep it from changing meanwhile."""
    found = type(row)._base_manager.filter(pk=row.pk).order_by()
    if connection.vendor != "postgresql":
        return bytes(found.values_list(name, flat=True).get())
    # The server and the driver each make several copies of a result, so it comes in slices.
    size, value = found.values_list(Length(name), flat=True).get(), io.BytesIO()
    step = max(MIN_SLICE, -(-size // MAX_SLICES))
    for start in range(1, size + 1, step):
        query = found.values_list(Substr(name, start, step, output_field=BinaryField())).query
        with binary_cursor() as cursor:
            cursor.execute(*query.sql_with_params())
            value.write(cursor.fetchone()[0])
    return value.getvalue()


def binary_cursor() -> Any:
    """A PostgreSQL cursor that sends and receives bytes as they are. Django's own spells them in hex.

    Execute wrappers apply to it, so its statements can be cancelled. It prepares no named statement unless
    the connection's options ask for that, so it works behind PgBouncer.
    """
    from jobs.sql.binary import BinaryCursor  # A process on SQLite need not import psycopg.

    connection.ensure_connection()
    with connection.wrap_database_errors:
        cursor: Any = BinaryCursor(connection.connection)
    return connection.make_cursor(cursor)  # Not the debug wrapper, which would quote the parameters.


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
