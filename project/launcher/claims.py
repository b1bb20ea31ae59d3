"""What a site needs for itself alone: its data folder and its ports."""

import errno
import fcntl
import os
import random
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from project.data_folder import DataFolder
from project.launcher import console, reaper
from project.launcher.errors import LaunchError

LOOPBACK = "127.0.0.1"


@contextmanager
def claim_folder(data: DataFolder) -> Iterator[int]:
    """Yields a descriptor. The next launcher waits until every process that holds it has ended."""
    with data.file("up.lock").open("a+") as launcher, data.file("children.lock").open("w") as children:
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


def check_port(port: int, option: str) -> None:
    if not 1 <= port <= 65535:
        raise LaunchError(f"{option} must be between 1 and 65535.")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        cause = (
            "is in use"
            if error.errno == errno.EADDRINUSE
            else f"cannot be used ({os.strerror(error.errno or 0)})"
        )
        raise LaunchError(f"Port {port} {cause}. Choose another with {option}.") from None


def free_port() -> int:
    """One below the ephemeral range, so that no outgoing connection takes it before it is used."""
    for port in random.sample(range(12000, 32000), 1000):
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
    raise LaunchError(f"No port is free on {LOOPBACK}.")


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
