"""How `seawall reload` asks the launcher for new processes, and hears how that went."""

import fcntl
import json
import os
import signal
import time
from typing import NamedTuple

from project.data_folder import DataFolder
from project.errors import LaunchError
from project.launcher.folder_lock import holder

SIGNAL = signal.SIGUSR1
_REQUEST, _OUTCOME = "reload-request", "reload-outcome"


class Plan(NamedTuple):
    """What the launcher needs to know of a configuration, which it cannot load itself."""

    copy: str
    has_services: bool
    grace: float


def ask(data: DataFolder, plan: Plan) -> None:
    """Ask for a reload, and wait until the old processes have ended. Raise `LaunchError` if it fails."""
    with data.file(_REQUEST).open("a+") as request:
        fcntl.flock(request, fcntl.LOCK_EX)  # One reload at a time.
        request.truncate(0)
        json.dump(plan, request)
        request.flush()
        outcome, launcher = data.file(_OUTCOME), holder(data)
        outcome.unlink(missing_ok=True)
        if launcher:
            os.kill(launcher, SIGNAL)
        while not outcome.exists():
            if not launcher or holder(data) != launcher:
                raise LaunchError("`seawall up` has stopped.")
            time.sleep(0.1)
        if failure := outcome.read_text():
            raise LaunchError(failure)


def requested(data: DataFolder) -> Plan:
    return Plan(*json.loads(data.file(_REQUEST).read_text()))


def answer(data: DataFolder, failure: str = "") -> None:
    (draft := data.file(f"{_OUTCOME}.new")).write_text(failure)
    draft.replace(data.file(_OUTCOME))
