"""Detects a job or hook that returns normally although its writes will never be committed."""

from typing import Any

from django.db import Error, connections
from django.db.transaction import TransactionManagementError

_IN_TRANSACTION, _ABORTED = 2, 3  # As libpq numbers them.

LEFT_OPEN = "It left a transaction open, so the writes in that transaction were rolled back."
BROKEN = (
    "It returned, but its transaction cannot be committed: it caught a database error outside an inner "
    "atomic block, called set_rollback(True) or ended the transaction itself."
)


class TransactionGuard:
    """Leaves each connection in the transaction that it was in. Raises if the block's writes are lost."""

    def __init__(self, *, savepoints: bool = False) -> None:
        """With `savepoints`, a surrounding transaction stays usable even if the block breaks it."""
        self._savepoints = savepoints

    def __enter__(self) -> None:
        self._before = {
            each.alias: (len(each.atomic_blocks), each.autocommit, self._savepoint(each))
            for each in connections.all(initialized_only=True)
            if each.connection is not None
        }

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        problems = [self._restore(each) for each in connections.all(initialized_only=True)]
        if kind is None and (problem := next(filter(None, problems), None)):
            raise TransactionManagementError(problem)

    def _savepoint(self, connection: Any) -> str | None:
        return connection.savepoint() if self._savepoints and connection.in_atomic_block else None

    def _restore(self, connection: Any) -> str | None:
        usual = (0, connection.settings_dict["AUTOCOMMIT"], None)
        depth, autocommit, savepoint = self._before.get(connection.alias, usual)
        problem = None
        while len(connection.atomic_blocks) > depth:
            problem = LEFT_OPEN
            connection.atomic_blocks[-1].__exit__(TransactionManagementError, None, None)
        if depth:
            if connection.needs_rollback or _status(connection) not in (_IN_TRANSACTION, None):
                problem = problem or BROKEN
                if savepoint and _status(connection) in (_IN_TRANSACTION, _ABORTED):
                    connection.needs_rollback = False
                    connection.savepoint_rollback(savepoint)
        elif autocommit and connection.connection is not None:
            is_open = _status(connection) in (_IN_TRANSACTION, _ABORTED)
            if is_open or not connection.autocommit:
                problem = LEFT_OPEN if is_open else problem
                try:
                    connection.rollback()
                    connection.set_autocommit(True)
                except Error:
                    connection.close()
        return problem


def _status(connection: Any) -> int | None:
    """The driver's transaction status, which also reflects raw SQL. None for other databases."""
    driver = connection.connection
    if driver is None or connection.closed_in_transaction:
        return 0
    if connection.vendor == "postgresql":
        return int(driver.info.transaction_status)
    if connection.vendor == "sqlite":
        return _IN_TRANSACTION if driver.in_transaction else 0
    return None
