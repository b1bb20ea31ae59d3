"""Django's execute wrapper that makes SQL cancellable, and a cursor that does the same for fetches."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

from django.db import connections
from django.db.backends.signals import connection_created

from seawall.cancellation.scopes import Scope, current
from seawall.errors import Cancelled
from seawall.limits import effort
from seawall.sql import commits, functions, sessions, statements
from seawall.sql.interruption import Interruption
from seawall.sql.write_queue import WriteQueue

_INTERRUPTIBLE = frozenset({"postgresql", "sqlite"})


def install() -> None:
    connection_created.connect(_guard)
    for connection in connections.all(initialized_only=True):
        _guard(connection)


def _guard(connection: Any, **_: Any) -> None:
    guard = next((wrapper for wrapper in connection.execute_wrappers if isinstance(wrapper, Guard)), None)
    if guard is None:
        # At the front, because `connection.execute_wrapper()` removes whichever is last.
        connection.execute_wrappers.insert(0, guard := Guard())
        if connection.vendor == "postgresql":  # The query of CONN_HEALTH_CHECKS passes no execute wrapper.
            check = connection.is_usable
            connection.is_usable = lambda: Interruption(connection).run_health_check(check)
    guard.session = sessions.watch(connection)
    if connection.vendor == "sqlite" and connection.connection is not None:
        guard.write_queue = WriteQueue(connection.connection)


class Guard:
    """One connection's wrapper. It also watches the session, and makes SQLite's writers take turns."""

    session: sessions.Session

    def __init__(self) -> None:
        self._cursors: WeakSet[_LazyCursor] = WeakSet()
        self.write_queue: WriteQueue | None = None

    def __call__(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        self.session.note(sql)
        if self.write_queue is not None and self.write_queue.applies_to(sql):
            # The queue runs outside the interruption, which could otherwise cancel its own statements.
            statement = partial(self._execute, execute, sql, params, many, context)
            return self.write_queue.run(statement, sql, many)
        return self._execute(execute, sql, params, many, context)

    def _execute(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        connection, cursor = context["connection"], context["cursor"]
        if isinstance(cursor.cursor, _LazyCursor) and cursor.cursor._stopped_by is not None:
            cursor.cursor = connection.create_cursor()  # We closed it, and its owner may use it again.
        scope = current.get()
        if scope is None:
            return execute(sql, params, many, context)
        ends_work = statements.ends_work(sql)
        writer = commits.waiting_listener()
        if writer is not None and not self._may_write(connection, scope, sql):
            writer = None
        if connection.in_atomic_block:
            commits.note_statement(connection, writer)
        stored_for = None if writer is None or commits.can_roll_back(connection, writer) else writer
        if stored_for is not None and not ends_work and (many or statements.may_commit_in_parts(sql)):
            stored_for.committing()  # If it were stopped halfway, its first parts would stay.
        elif writer is not None:
            writer.writing()
        if ends_work:
            result = execute(sql, params, many, context)
        elif self._must_finish(connection, sql, many):
            scope.check()
            result = effort.timed_as_sql(execute, sql, params, many, context)
        else:
            result = self.run(connection, scope, execute, sql, params, many, context)
            # SQLite's cursors and PostgreSQL's server-side ones do their work as rows are fetched. A fetch
            # passes no execute wrapper, so `_LazyCursor` makes it cancellable.
            lazy = connection.vendor == "sqlite" or getattr(cursor.cursor, "name", None)
            if lazy and not isinstance(cursor.cursor, _LazyCursor):
                cursor.cursor = _LazyCursor(cursor.cursor, connection, self)
                self._cursors.add(cursor.cursor)
        if stored_for is not None:
            stored_for.committed()
        return result

    def _may_write(self, connection: Any, scope: Scope, sql: Any) -> bool:
        if statements.may_write(sql):
            return True
        if connection.vendor != "postgresql":
            return False
        names = statements.called_names(sql)
        if (known := functions.known_to_write(connection, names)) is not None:
            return known
        return bool(self.run(connection, scope, functions.look_up, connection, names))

    def run(self, connection: Any, scope: Scope, statement: Callable[..., Any], *arguments: Any) -> Any:
        scope.check()
        interruption = Interruption(connection)
        try:
            return effort.timed_as_sql(interruption.run, scope, statement, *arguments)
        except Cancelled:
            # Django marks a transaction as broken only for an `Exception`. PostgreSQL has aborted it, and
            # SQLite has rolled it back if the statement was a write: it must not seem to commit.
            if connection.in_atomic_block and not getattr(connection.connection, "in_transaction", False):
                connection.needs_rollback = True
            raise
        finally:
            # SQLite goes on interrupting every new statement for as long as an older one is unfinished.
            if interruption.sent and connection.vendor == "sqlite":
                for cursor in list(self._cursors):
                    cursor.abandon(scope)

    def _must_finish(self, connection: Any, sql: Any, many: bool) -> bool:
        if connection.vendor not in _INTERRUPTIBLE:
            return True
        # SQLite commits a batch row by row. And it commits a write that returns rows only when they have
        # been fetched, after we have called it committed.
        autocommits = connection.vendor == "sqlite" and not connection.in_atomic_block
        return autocommits and statements.may_write(sql) and (many or statements.returns_rows(sql))


class _LazyCursor:
    def __init__(self, cursor: Any, connection: Any, guard: Guard) -> None:
        self.__dict__.update(_cursor=cursor, _connection=connection, _guard=guard, _stopped_by=None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._cursor, name, value)

    def __iter__(self) -> Iterator[Any]:
        # One at a time, a server-side cursor would make a trip for each row.
        while rows := self.fetchmany(getattr(self._cursor, "itersize", 1)):
            yield from rows

    def fetchone(self) -> Any:
        return self._fetch(self._cursor.fetchone)

    def fetchmany(self, *size: int, **named: int) -> Any:
        return self._fetch(self._cursor.fetchmany, *size, *named.values())

    def fetchall(self) -> Any:
        return self._fetch(self._cursor.fetchall)

    def close(self) -> None:
        self._guard._cursors.discard(self)
        self._cursor.close()

    def abandon(self, scope: Scope) -> None:
        self.__dict__["_stopped_by"] = scope
        with suppress(self._connection.Database.Error):
            self.close()

    def _fetch(self, fetch: Callable[..., Any], *arguments: Any) -> Any:
        if self._stopped_by is not None:
            self._stopped_by.check()
        if (scope := current.get()) is None:
            return fetch(*arguments)
        return self._guard.run(self._connection, scope, fetch, *arguments)
