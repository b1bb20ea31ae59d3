"""A psycopg cursor for large binary values."""

from typing import Any

from psycopg import Connection, Cursor, postgres
from psycopg.adapt import Dumper
from psycopg.pq import Format


class _Uncopied(Dumper):
    """psycopg's own dumper copies the value."""

    format, oid = Format.BINARY, postgres.types["bytea"].oid

    def dump(self, obj: bytes) -> bytes:
        return obj


class BinaryCursor(Cursor[Any]):
    """Its parameters are bound on the server, and its results come in the binary format."""

    def __init__(self, connection: Connection[Any]) -> None:
        super().__init__(connection)
        self.format = Format.BINARY
        self.adapters.register_dumper(bytes, _Uncopied)
