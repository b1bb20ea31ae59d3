"""State that a worker's main process shares with its pool, as small files in a temporary folder.

Celery's own view of the pool comes from its event loop, which stalls while the broker is down, and it tracks
messages and not jobs. Files work with every pool, and with forked and spawned children. A signal would
interrupt whatever the job is doing.
"""

import math
import mmap
import os
import resource
import shutil
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from uuid import UUID

from seawall.cancellation import timers
from seawall.cancellation.scopes import Scope
from seawall.errors import Reason

FOLDER_VARIABLE = "SEAWALL_WORKER_STATE"
POLL_EVERY = 0.05

# Times are on the monotonic clock, which a host's processes share.
_GRACE_ENDS = struct.Struct("d")  # 0 until the worker begins to shut down.
_TASK_EVENTS, _ONE_AT_A_TIME = _GRACE_ENDS.size, _GRACE_ENDS.size + 1  # The offsets of two more flags.
_MAX_MEMORY, _MAX_MEMORY_AT = struct.Struct("d"), _ONE_AT_A_TIME + 1  # In KiB, or 0 for no limit.
_ATTEMPT = struct.Struct("d16s64s")  # Its hard limit, job and task id. The task id to stop follows it.


class Flags:
    """Flags for the whole worker. Outside a worker, none is set."""

    def __init__(self) -> None:
        self._page: mmap.mmap | bytearray = bytearray(_MAX_MEMORY_AT + _MAX_MEMORY.size)
        self.folder: Path | None = None

    def create(self, *, one_at_a_time: bool, max_memory: float) -> None:
        """Call it in the main process, before the pool starts."""
        folder = Path(tempfile.mkdtemp(prefix="seawall-worker-"))
        (folder / "flags").write_bytes(bytes(len(self._page)))
        os.environ[FOLDER_VARIABLE] = str(folder)
        self.folder = None
        self.open()
        self._page[_ONE_AT_A_TIME] = one_at_a_time
        _MAX_MEMORY.pack_into(self._page, _MAX_MEMORY_AT, max_memory)

    def open(self) -> None:
        """Call it before running a job. A child that was spawned has inherited only the environment."""
        if self.folder is None and (folder := os.environ.get(FOLDER_VARIABLE)):
            with open(Path(folder, "flags"), "r+b") as file:
                self._page, self.folder = mmap.mmap(file.fileno(), 0), Path(folder)

    def touch(self) -> None:
        """Keep the system's cleaner of old temporary files from deleting those of a long-lived worker."""
        if self.folder is not None:
            os.utime(self.folder)
            os.utime(self.folder / "flags")

    def remove(self) -> None:
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def grace_ends(self) -> float:
        return _GRACE_ENDS.unpack_from(self._page)[0] or math.inf

    @property
    def stopping(self) -> bool:
        return self.grace_ends != math.inf

    def begin_shutdown(self, grace: float) -> None:
        if not self.stopping:
            self._page[: _GRACE_ENDS.size] = _GRACE_ENDS.pack(time.monotonic() + grace)

    @property
    def task_events(self) -> bool:
        return bool(self._page[_TASK_EVENTS])

    @task_events.setter
    def task_events(self, enabled: bool) -> None:
        self._page[_TASK_EVENTS] = enabled

    @property
    def may_be_replaced(self) -> bool:
        """Whether to end the message after this job, because only then does Celery check a child's limits."""
        if self._page[_ONE_AT_A_TIME]:
            return True
        (limit,) = _MAX_MEMORY.unpack_from(self._page, _MAX_MEMORY_AT)
        return bool(limit) and _peak_memory() > limit


flags = Flags()


class Slot:
    """The file in which a pool process shows its current attempt, while it runs jobs under one claim."""

    def __init__(self, claim: UUID) -> None:
        assert flags.folder is not None, "Only a worker that `jobs.celery.install` prepared runs jobs."
        self._path = flags.folder / f"{claim}.{os.getpid()}"

    def __enter__(self) -> Self:
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        return self

    def __exit__(self, *_: object) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._file)

    @contextmanager
    def running(self, job_id: UUID, task_id: str, hard_limit: float, scope: Scope) -> Iterator[None]:
        """Show the attempt to the main process, and cancel `scope` if that asks it to stop."""
        own, is_running = task_id.encode().ljust(64, b"\0"), True
        os.pwrite(self._file, _ATTEMPT.pack(time.monotonic() + hard_limit, job_id.bytes, own), 0)

        def poll() -> None:
            if not is_running:
                return
            if _read(self._path)[_ATTEMPT.size :] == own:
                scope.cancel(Reason.REQUESTED)
            elif flags.grace_ends <= time.monotonic():
                scope.cancel(Reason.SHUTDOWN)
            else:
                timers.call_at(_next_check(), poll)

        first = timers.call_at(_next_check(), poll)
        try:
            yield
        finally:
            is_running = False
            first.cancel()

    def move_hard_limit(self, seconds: float) -> None:
        """Have the process killed only `seconds` from now."""
        os.pwrite(self._file, struct.pack("d", time.monotonic() + seconds), 0)


@dataclass(frozen=True)
class ActiveSlot:
    """A slot as the main process reads it. It shows the latest attempt, which may just have ended."""

    path: Path
    claim: UUID
    pid: int
    hard_limit_at: float = math.inf
    job_id: UUID | None = None
    task_id: str = ""

    @classmethod
    def read(cls, path: Path) -> Self:
        claim, pid = path.name.split(".")
        if len(content := _read(path)) < _ATTEMPT.size:
            return cls(path, UUID(claim), int(pid))
        limit_at, job_id, task_id = _ATTEMPT.unpack_from(content)
        return cls(path, UUID(claim), int(pid), limit_at, UUID(bytes=job_id), task_id.rstrip(b"\0").decode())

    def ask_to_stop(self) -> None:
        with suppress(FileNotFoundError), open(self.path, "r+b") as file:
            os.pwrite(file.fileno(), self.task_id.encode().ljust(64, b"\0"), _ATTEMPT.size)


def active_slots() -> list[ActiveSlot]:
    """The slot of a process that was killed stays until the main process removes it."""
    return [ActiveSlot.read(path) for path in flags.folder.glob("*.*")] if flags.folder else []


def _peak_memory() -> float:
    """In KiB. It is the figure that Celery compares with `max_memory_per_child`."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 if sys.platform == "darwin" else 1)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _next_check() -> float:
    """Rounded up to a shared tick, so that short jobs do not each wake the timer thread."""
    return (time.monotonic() // POLL_EVERY + 1) * POLL_EVERY
