"""The order in which processes get SQLite's write lock, kept in a small file beside the database.

The file has a slot for each waiting process: when it began to wait, and when it last renewed the slot.
Nothing here is locked, so a process that is killed or frozen keeps nothing: its ticket expires. A race for
a slot can cost a process one turn but no data, because SQLite's own lock still guards the database.
"""

import logging
import os
import struct
import time
from contextlib import suppress
from functools import cache

logger = logging.getLogger("seawall.sql")

SUFFIX = "-writers"
EXPIRES_AFTER_NS = 100_000_000

_SLOT = struct.Struct("qq")
_READ_SIZE = 4096 * _SLOT.size


class Ticket:
    """A process's position in the queue of writers. It is written to the file only if it must wait."""

    def __init__(self, database: str) -> None:
        self._database = database
        self._issued = time.time_ns()  # The monotonic clock may differ between containers.
        self._file: int | None = None
        self._written = False

    def is_first(self) -> bool:
        with suppress(OSError):  # There is no file until a process has had to wait.
            return not any(issued < self._issued and _live(renewed) for issued, renewed in self._read())
        return True

    def renew(self) -> None:
        try:
            slots = self._read(create=True)
            mine = [index for index, (issued, _) in enumerate(slots) if issued == self._issued]
            free = [index for index, (_, renewed) in enumerate(slots) if not _live(renewed)]
            self._written = True
            self._write([*mine, *free, len(slots)][0], self._issued, time.time_ns())
        except OSError as error:
            _warn_once(self._database + SUFFIX, error.strerror)

    def close(self) -> None:
        if self._file is None:
            return
        with suppress(OSError):
            for index, (issued, _) in enumerate(self._read() if self._written else []):
                if issued == self._issued:
                    self._write(index, 0, 0)
        os.close(self._file)

    def _read(self, *, create: bool = False) -> list[tuple[int, int]]:
        if self._file is None:
            flags = os.O_RDWR | os.O_NOFOLLOW | (os.O_CREAT if create else 0)
            mode = os.stat(self._database).st_mode & 0o666 if create else 0
            self._file = os.open(self._database + SUFFIX, flags, mode)
        data = os.pread(self._file, _READ_SIZE, 0)
        return list(_SLOT.iter_unpack(data[: len(data) - len(data) % _SLOT.size]))

    def _write(self, index: int, issued: int, renewed: int) -> None:
        assert self._file is not None
        os.pwrite(self._file, _SLOT.pack(issued, renewed), index * _SLOT.size)


def _live(renewed: int) -> bool:
    return abs(time.time_ns() - renewed) < EXPIRES_AFTER_NS  # The clock may have been set back.


@cache
def _warn_once(path: str, reason: str | None) -> None:
    logger.warning("Cannot write %s (%s), so other processes may keep this one from writing.", path, reason)
