"""Asks PostgreSQL whether a query calls a function that may write, as `SELECT close_account(7)` does."""

from collections.abc import Collection
from typing import Any

MAX_NAMES = 4096

# Only a volatile function can write. Built-in ones, such as random() and pg_sleep(), change no row.
_VOLATILE = """
    SELECT lower(proname) FROM pg_catalog.pg_proc
    WHERE lower(proname) = ANY(%s) AND provolatile = 'v' AND pronamespace <> 'pg_catalog'::regnamespace
"""

# By the database's alias and the function's name. A process asks about each name once.
_may_write: dict[tuple[str, str], bool] = {}


def known_to_write(connection: Any, names: Collection[str]) -> bool | None:
    """Return whether one of the functions may write, or None if `look_up` must be asked."""
    answers = {_may_write.get((connection.alias, name)) for name in names}
    if True in answers:
        return True
    return None if None in answers else False


def look_up(connection: Any, names: Collection[str]) -> bool:
    # The driver's own cursor passes no execute wrapper, and is not counted among the view's queries.
    with connection.wrap_database_errors, connection.connection.cursor() as cursor:
        cursor.execute(_VOLATILE, [list(names)])
        volatile = {name for (name,) in cursor.fetchall()}
    if len(_may_write) > MAX_NAMES:
        _may_write.clear()
    _may_write.update({(connection.alias, name): name in volatile for name in names})
    return bool(volatile)
