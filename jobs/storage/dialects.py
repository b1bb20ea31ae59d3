"""The few things that are said differently to PostgreSQL and to SQLite."""

from django.db import connection


def later_sql() -> str:
    """SQL for the database's time plus one parameter, in seconds."""
    if connection.vendor == "postgresql":
        return "STATEMENT_TIMESTAMP() + %s * INTERVAL '1 second'"
    return "STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW', %s || ' seconds')"
