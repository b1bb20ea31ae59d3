"""Ends the launcher's children if the launcher is killed and cannot.

It runs as a small process of its own, on the standard library alone. The launcher writes it a line
whenever the children change. The kernel closes that pipe however the launcher ends.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

GRACE = 5


class Reaper:
    """The launcher's handle on the reaper, which keeps `descriptors` open until the children are gone."""

    def __init__(self, descriptors: Sequence[int] = ()) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=descriptors,
            start_new_session=True,
        )

    def watch(self, stages: list[list[int]]) -> None:
        """Tell the reaper which process groups to end, and in which order."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{json.dumps(stages)}\n".encode())

    def close(self) -> None:
        self.watch([])
        self._process.communicate()


def _signal(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def main() -> None:
    stages: list[list[int]] = []
    for line in sys.stdin:
        stages = json.loads(line)
    for leaders in stages:
        for leader in leaders:
            _signal(leader, signal.SIGTERM)
        deadline = time.monotonic() + GRACE
        while time.monotonic() < deadline and any(_signal(leader, 0) for leader in leaders):
            time.sleep(0.05)
        for leader in leaders:
            _signal(-leader, signal.SIGKILL)


if __name__ == "__main__":
    main()
