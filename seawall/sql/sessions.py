"""Gives each request, job and task a clean database session, although its connection is reused.

Statements are watched as they run, so work that changed nothing in its session pays for no reset.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.backends.signals import connection_created
from django.dispatch import Signal

from seawall import cancellation
from seawall.internals.django import configure_pooled_connection, is_connecting
from seawall.sql import functions, statements
from seawall.sql.statements import Lasts

# Sent with `connection` when a session has lost its prepared statements, although it is still open.
discarded = Signal()

# The settings with which a transaction can hide Seawall's tables from it, or cut its statements short.
_ACCESS = ("session_authorization", "role", "search_path", "statement_timeout", "lock_timeout")
_READ_ACCESS = "SELECT " + ", ".join(f"pg_catalog.current_setting('{name}')" for name in _ACCESS)
_SET_ACCESS = "SELECT " + ", ".join(f"pg_catalog.set_config('{name}', %s, TRUE)" for name in _ACCESS)


class Session:
    """What the work on one connection may have left in its session."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.lasts = Lasts.STATEMENT
        self.called: set[str] = set()  # PostgreSQL is asked about these names only when the work has ended.
        self.access: tuple[str, ...] | None = None  # The values of `_ACCESS` in a clean session.

    def note(self, sql: Any) -> None:
        if not isinstance(sql, str):
            with suppress(Exception):  # If this is not SQL at all, the driver will raise the error.
                sql = sql.decode() if isinstance(sql, bytes) else sql.as_string(self._connection.connection)
        lasts, called = statements.session_effect(str(sql))
        if called and self._connection.vendor == "postgresql":
            self.called |= called
            if len(self.called) > functions.MAX_NAMES:
                self.lasts, self.called = Lasts.SESSION, set()
        if lasts > self.lasts and (lasts is Lasts.TRANSACTION or not is_connecting()):
            self.lasts = lasts

    def longest_effect(self) -> Lasts:
        """Return how long the work's changes to the session last.

        A function that may write could also change a setting or create a temporary table, so it counts too.
        """
        if self.called and self.lasts < Lasts.SESSION:
            known = functions.known_to_write(self._connection, self.called)
            if known or (known is None and functions.look_up(self._connection, self.called)):
                self.lasts = Lasts.SESSION
            self.called = set()
        return self.lasts


def watch(connection: Any) -> Session:
    """Call it whenever `connection` connects, and pass each statement to the result's `note`."""
    if not hasattr(connection, "seawall_session"):
        for name in ("make_cursor", "make_debug_cursor"):
            setattr(connection, name, partial(_watched_cursor, getattr(connection, name)))
    session = connection.seawall_session = Session(connection)
    return session


def reset(**_: Any) -> None:
    """Call it between two pieces of work. A transaction that surrounds both, as in a test, is left alone."""
    for connection in connections.all(initialized_only=True):
        reset_one(connection)


def reset_one(connection: Any) -> None:
    session = getattr(connection, "seawall_session", None)
    if session is None or connection.connection is None or connection.in_atomic_block:
        return
    try:
        if not _in_raw_transaction(connection) and (
            session.longest_effect() < Lasts.SESSION or _discard(connection)
        ):
            return
    except (Error, connection.Database.Error):
        pass  # The connection is broken.
    except Exception:
        logging.getLogger("seawall").exception("Could not reset a database session, so it is closed")
    if getattr(connection, "pool", None):
        connection.connection.close()  # Or the pool would lend it again.
    with suppress(Error):
        connection.close()
    session.lasts = Lasts.STATEMENT  # Django does not close an in-memory database, so its session lives on.


@contextmanager
def restoring_access(*, is_clean: bool = False) -> Iterator[None]:
    """Inside a transaction, let the statements after the block find their tables as those before it did.

    What the block has set for the whole session applies again after the commit, to its `on_commit` hooks.
    If the session `is_clean`, a block that changes nothing costs no statement.
    """
    connection: Any = connections[DEFAULT_DB_ALIAS]
    if connection.vendor != "postgresql":
        yield
        return
    session = connection.seawall_session
    before = (is_clean and session.access) or _execute(connection, _READ_ACCESS)
    if is_clean:
        session.access = before
        if session.lasts is Lasts.TRANSACTION:
            session.lasts = Lasts.STATEMENT
    yield
    if session.longest_effect() > Lasts.STATEMENT and _execute(connection, _READ_ACCESS) != before:
        _execute(connection, "SET CONSTRAINTS ALL IMMEDIATE")  # Deferred triggers need the block's settings.
        _execute(connection, _SET_ACCESS, before)


def _in_raw_transaction(connection: Any) -> bool:
    """Django does not know of a transaction that a plain BEGIN has opened."""
    driver = connection.connection
    if connection.vendor == "postgresql":
        is_open = (getattr(driver, "pgconn", None) or driver.info).transaction_status  # `info` is slower.
    else:
        is_open = connection.vendor == "sqlite" and driver.in_transaction
    return bool(is_open and connection.autocommit)


def _discard(connection: Any) -> bool:
    """Make the session like a new one, and return whether that was possible without closing it."""
    if (
        connection.vendor != "postgresql"
        or not connection.autocommit
        # psycopg would still believe that its prepared statements exist.
        or getattr(connection.connection, "prepare_threshold", None) is not None
    ):
        return False
    _execute(connection, "DISCARD ALL")
    discarded.send(type(connection), connection=connection)
    with cancellation.shield(), connection.wrap_database_errors:
        configure_pooled_connection(connection)
        connection.init_connection_state()
        connection_created.send(type(connection), connection=connection)
    session = connection.seawall_session
    session.lasts, session.called = Lasts.STATEMENT, set()
    return True


def _execute(connection: Any, sql: str, parameters: Any = None) -> Any:
    """The driver's own cursor passes no execute wrapper, and is not counted among the work's queries."""
    with connection.wrap_database_errors, connection.connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchone() if cursor.description else None


def _watched_cursor(make: Callable[[Any], Any], driver_cursor: Any) -> Any:
    cursor = make(driver_cursor)
    cursor.__class__ = _watching(cursor.__class__)
    return cursor


@cache
def _watching(cursor_class: Any) -> type:
    class Cursor(cursor_class):  # type: ignore[misc]
        """These two methods pass no execute wrapper."""

        def callproc(self, name: Any, *arguments: Any, **named: Any) -> Any:
            self.db.seawall_session.note(f"SELECT {name}()" if isinstance(name, str) else "CALL")
            return super().callproc(name, *arguments, **named)

        def executescript(self, script: str) -> Any:
            self.db.seawall_session.note(script)
            # Django's cursor passes this call to the driver through `__getattr__`, unless `inbound` has added
            # the method to its class.
            inherited = getattr(super(), "executescript", None)
            return (inherited or self.__getattr__("executescript"))(script)

    return Cursor
