"""Lets the threads of a process share one INSERT, and so one round trip and one commit.

The first thread to come starts a group, and runs its statement once the previous group's has ended. Threads
that come meanwhile add their rows and wait. A thread that is alone waits for nothing.
"""

import threading
from concurrent.futures import Future
from dataclasses import dataclass, field

from django.db import Error, connection
from django.db.models import Model

from seawall import cancellation
from seawall.cancellation import waiting
from seawall.processes.state import per_process
from seawall.sql import batches, commits

MAX_WAIT = 0.05  # For the previous group, whose statement may be blocked by a lock on one of its rows.


@dataclass
class _Group:
    rows: list[Model] = field(default_factory=list)
    is_open: bool = True
    stored: Future[set[object] | None] = field(default_factory=Future)  # None if its statement failed.


_latest: per_process[dict[type[Model], _Group]] = per_process(dict)
_lock = per_process(threading.Lock)


def insert(row: Model) -> bool:
    """False if a unique constraint kept the row out. Outside a transaction, it returns after the commit."""
    if connection.in_atomic_block or (connection.connection is not None and not connection.autocommit):
        return bool(batches.insert([row]))
    cancellation.check()
    with _lock():
        group = previous = _latest().get(type(row))
        if group is None or not group.is_open:
            group = _latest()[type(row)] = _Group()
        group.rows.append(row)
    stored = _follow(group, row) if group is previous else _lead(group, previous)
    if stored is None:  # The failure may be another row's, and the commit may have gone through.
        stored = batches.insert([row]) or batches.present([row])
    return row.pk in stored


def _lead(group: _Group, previous: _Group | None) -> set[object] | None:
    stored = None
    try:
        try:
            if previous is not None:
                waiting.wait(previous.stored, MAX_WAIT)
        finally:
            with _lock():
                rows, group.rows, group.is_open = group.rows, [], False
        try:
            stored = batches.insert(rows)
        except Error:
            if len(rows) == 1:
                raise
    finally:
        group.stored.set_result(stored)
    return stored


def _follow(group: _Group, row: Model) -> set[object] | None:
    if listener := commits.listener.get():
        listener.writing()
    try:
        waiting.wait(group.stored)
    except BaseException:
        with _lock():
            if group.is_open:
                group.rows.remove(row)
        raise
    if (stored := group.stored.result()) is not None and listener:
        listener.committed()
    return stored
