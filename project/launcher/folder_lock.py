"""The lock that keeps two launchers from using one data folder."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from project.data_folder import DataFolder
from project.errors import LaunchError
from project.launcher import console, reaper


@contextmanager
def lock_folder(data: DataFolder) -> Iterator[int]:
    """Lock the folder and yield a file descriptor. The next launcher waits until all its holders exit."""
    with data.file("up.lock").open("a+") as launcher, data.file("children.lock").open("w") as children:
        # A forked child must not keep the lock, or it would look like a running launcher.
        os.register_at_fork(after_in_child=launcher.close)
        os.register_at_fork(after_in_child=children.close)
        if not _try_lock(launcher):
            launcher.seek(0)
            raise LaunchError(
                f"Seawall is already running on {data.path} (process {launcher.read().strip()}). "
                "Stop it, or set SEAWALL_DATA_DIR to another folder."
            )
        launcher.truncate(0)
        launcher.write(f"{os.getpid()}\n")
        launcher.flush()
        if not _try_lock(children):
            console.say("Waiting for the processes of the last run to end.")
            deadline = time.monotonic() + 3 * reaper.GRACE
            while not _try_lock(children):
                if time.monotonic() > deadline:
                    raise LaunchError(f"A process of the last run still holds {children.name}. End it first.")
                time.sleep(0.1)
        yield children.fileno()


def holder(data: DataFolder) -> int | None:
    """The process id of the launcher that runs on this folder."""
    with data.file("up.lock").open("a+") as launcher:
        launcher.seek(0)
        return None if _try_lock(launcher) else int(launcher.read().strip() or 0) or None


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
