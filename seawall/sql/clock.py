"""The database's time."""

from datetime import datetime

from django.db import connection
from django.utils import timezone


def now() -> datetime:
    """The one clock that all hosts share."""
    if connection.vendor != "postgresql":
        return timezone.now()
    with connection.cursor() as cursor:
        cursor.execute("SELECT STATEMENT_TIMESTAMP()")
        moment: datetime = cursor.fetchone()[0]
        return moment


def sql(seconds: float = 0) -> str:
    """Return SQL for the database's time plus `seconds`. A literal is quicker to send than a parameter."""
    if connection.vendor == "postgresql":
        return "STATEMENT_TIMESTAMP()" + (f" + INTERVAL '{seconds:f} seconds'" if seconds else "")
    return f"STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW', '{seconds:f} seconds')"
