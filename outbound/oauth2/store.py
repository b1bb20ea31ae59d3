"""Where a site's processes keep a token for each other: encrypted, and under a lock that a crash releases.

On PostgreSQL that is a row. On SQLite it is a file beside the database, because SQLite has one lock for all
writers, and the very call that waits for a token may hold it, as an atomic job does.
"""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TypeAlias

from django.apps import apps
from django.db import ProgrammingError, connection, connections
from django.db.models.functions import Now
from django.utils.crypto import salted_hmac

from outbound.oauth2.endpoint import FETCH_TIMEOUT
from seawall import packages
from seawall.errors import SeawallError
from seawall.sql import clock
from seawall.sql.reconnecting import disconnecting_after
from seawall.sql.transactions import bounded_transaction, idle_limit
from seawall.telemetry import sentry

MAX_LOCK_DURATION = FETCH_TIMEOUT + 3  # A holder that takes longer is frozen.
MAX_LOCK_WAIT = MAX_LOCK_DURATION + 2
CONNECT_TIMEOUT = 5
POLL_EVERY = 0.01
FOLDER_SUFFIX = "-tokens"
KEEP = timedelta(days=30)  # For entries that nobody writes any more, such as those of a replaced secret.

# It is given the stored value, if any, and the Unix time on a clock that all processes share. It returns the
# new value, or None to keep the stored one.
Change: TypeAlias = Callable[[bytes | None, float], bytes | None]
_ChangeText: TypeAlias = Callable[[str, float], str | None]


class NoStore(SeawallError):
    """The site has no place for a shared token."""


def update(identity: str, change: Change) -> None:
    """Call `change` while no other process can. It is not called if the database is in memory.

    Run this on a thread of its own: it must join no transaction, and it closes the thread's connections.
    """
    if not packages.is_installed("outbound"):
        raise NoStore("`outbound` is not in INSTALLED_APPS")
    if connection.vendor not in ("postgresql", "sqlite"):
        raise NoStore("the default database is neither PostgreSQL nor SQLite")
    from seawall import encryption  # Only a site that uses OAuth pays for loading the library.

    name = salted_hmac("seawall.outbound.token", identity, algorithm="sha256").hexdigest()

    def change_text(stored: str, now: float) -> str | None:
        new = change(encryption.decrypt(stored, purpose=name), now)
        return None if new is None else encryption.encrypt(new, purpose=name)

    try:
        with sentry.untraced():
            (_update_file if connection.vendor == "sqlite" else _update_row)(name, change_text)
    finally:
        connections.close_all()


def explain(error: Exception) -> str:
    """Why `update` raised `error`. Another library's message is left out, since it may quote a secret."""
    if isinstance(error, NoStore):
        return str(error)
    if isinstance(error, ProgrammingError):
        return "its table is missing or forbidden; run `migrate` if you have not"
    return f"the database cannot be used ({type(error).__name__})"


def _update_row(name: str, change: _ChangeText) -> None:
    # The calls that wait for this token may hold every connection of Django's pool, so this one is apart.
    options = {"connect_timeout": CONNECT_TIMEOUT, **connection.settings_dict["OPTIONS"], "pool": False}
    connection.settings_dict = {**connection.settings_dict, "OPTIONS": options}
    rows = apps.get_model("seawall_outbound", "SharedToken").objects
    limits = {
        "idle_in_transaction_session_timeout": MAX_LOCK_DURATION,
        "lock_timeout": MAX_LOCK_WAIT,
        "statement_timeout": 0,  # The project's own may be shorter than another process's fetch.
    }
    with disconnecting_after(MAX_LOCK_WAIT + MAX_LOCK_DURATION), bounded_transaction():
        with connection.cursor() as cursor:
            cursor.execute("; ".join(f"SET LOCAL {key} = {idle_limit(it)}" for key, it in limits.items()))
        row, _ = rows.select_for_update().get_or_create(name=name, defaults={"written_at": Now()})
        now = clock.now()
        if (new := change(row.encrypted, now.timestamp())) is not None:
            rows.filter(name=name).update(encrypted=new, written_at=now)
            old = rows.filter(written_at__lt=now - KEEP).select_for_update(skip_locked=True)
            rows.filter(name__in=list(old.values_list("name", flat=True))).delete()


def _update_file(name: str, change: _ChangeText) -> None:
    with connection.cursor() as cursor:
        database = cursor.execute("PRAGMA database_list").fetchall()[0][2]
    if not database:  # It is in memory, so no other process has it.
        return
    folder, mode = Path(database + FOLDER_SUFFIX), os.stat(database).st_mode & 0o666
    folder.mkdir(mode | (mode & 0o444) >> 2, exist_ok=True)  # Whoever may read the database may enter.
    with open(os.open(folder / name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode), "r+b", 0) as file:
        _lock(file.fileno())
        try:
            if (new := change(file.read().decode("latin-1"), time.time())) is not None:
                file.truncate(os.pwrite(file.fileno(), new.encode(), 0))
                _prune(folder)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not release it if this process has forked.


def _lock(descriptor: int) -> None:
    give_up_at = time.monotonic() + MAX_LOCK_WAIT
    while time.monotonic() < give_up_at:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(POLL_EVERY)
    raise TimeoutError


def _prune(folder: Path) -> None:
    for file in folder.iterdir():
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - KEEP.total_seconds():
                file.unlink()
