"""Prepared statements for PostgreSQL, where planning over the job's indexes is most of a claim's cost.

psycopg's own are no substitute. Django turns them off, and their names are serial numbers, so behind a
connection pooler a name could stand for another client's statement.
"""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.backends.utils import CursorWrapper
from django.dispatch import receiver

from seawall.sql import sessions
from seawall.sql.transactions import read_committed

# A plan made while the table was small scans all of it, so each statement is prepared again regularly.
MAX_PLAN_USES = 200
_UNKNOWN_OR_TAKEN = ("26000", "42P05")

_uses: WeakKeyDictionary[Any, Counter[str]] = WeakKeyDictionary()
_sessions_persist = True


def fetch(sql: str, parameters: Sequence[Any]) -> list[Any]:
    """Run one of a fixed few statements at READ COMMITTED, and return its rows."""
    with read_committed(), connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        execute(cursor, sql, parameters)
        return list(cursor.fetchall())  # SQLite commits a write only once all its rows are fetched.


def unflushed() -> str:
    """A condition that is always true, and lets its statement commit without waiting for the disk.

    Others see the write at once, and any later commit flushes it. So only a crash of PostgreSQL itself can
    lose it, and then with nothing that followed it.
    """
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "postgresql" and connection.get_autocommit():
        return "set_config('synchronous_commit', 'off', TRUE) = 'off'"
    return "TRUE"


def execute(cursor: CursorWrapper, sql: str, parameters: Sequence[Any]) -> None:
    global _sessions_persist
    connection = cursor.db
    if (
        _sessions_persist
        and connection.vendor == "postgresql"
        and connection.get_autocommit()  # In a transaction, a failed statement could not be retried.
        and not connection.settings_dict["OPTIONS"].get("server_side_binding")  # EXECUTE takes no binding.
    ):
        try:
            return _execute_prepared(cursor, sql, parameters)
        except Error as error:
            if getattr(error.__cause__, "sqlstate", None) not in _UNKNOWN_OR_TAKEN:
                raise
            _sessions_persist = False  # A pooler such as PgBouncer has handed out another session.
    cursor.execute(sql, parameters)
    return None


@receiver(sessions.discarded)
def _forget(connection: Any, **_: Any) -> None:
    _uses.pop(connection.connection, None)


def _execute_prepared(cursor: CursorWrapper, sql: str, parameters: Sequence[Any]) -> None:
    name, prepare, call = _forms(sql)
    uses = _uses.setdefault(cursor.db.connection, Counter())
    if uses[name] % MAX_PLAN_USES == 0:
        cursor.execute(f"DEALLOCATE {name}; {prepare}" if uses[name] else prepare)
    uses[name] += 1
    cursor.execute(call, parameters)


@cache
def _forms(sql: str) -> tuple[str, str, str]:
    # Named after its text, so that on a shared session a name never stands for another statement.
    name, numbers = f"seawall_{hashlib.sha256(sql.encode()).hexdigest()[:16]}", itertools.count(1)
    numbered, count = re.subn("%s", lambda _: f"${next(numbers)}", sql)
    return name, f"PREPARE {name} AS {numbered}", f"EXECUTE {name}({', '.join(['%s'] * count)})"
