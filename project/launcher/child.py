"""One supervised process."""

import os
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from project.errors import LaunchError
from project.launcher import console
from seawall.processes import standby
from seawall.processes.state import start_thread

MAX_LINE_LENGTH = 64 * 1024


@dataclass
class Child:
    """A child process.

    It is ready once it has printed `ready_text` and `probe` passes. Either may be left out, but a child with
    neither is never ready.
    """

    name: str
    command: Sequence[str]
    env: Mapping[str, str] | None = field(default=None, repr=False)
    ready_text: str | None = None
    probe: Callable[[], bool] | None = None
    hidden: Sequence[str] = ()  # Output lines that contain one of these strings are not shown.
    after: "Child | None" = None  # A child of the same stage that must be ready before this one starts.
    cwd: Path | None = None
    descriptors: Sequence[int] = ()  # The file descriptors that the child inherits.
    say: Callable[[str, str], None] = console.say  # Called with each output line and the child's name.

    def __post_init__(self) -> None:
        self.process: standby.Process | None = None
        self.started_at = 0.0
        self._printed = threading.Event()
        self._ready = False

    def start(self) -> None:
        try:
            # A new session keeps Ctrl+C from reaching it, so the supervisor controls the stop order.
            self.process = standby.start(
                self.command,
                name=self.name,
                env=self.env,
                cwd=self.cwd,
                pass_fds=self.descriptors,
                detached=True,
            )
        except OSError as error:
            raise LaunchError(f"Cannot start {self.name}: {error}.") from None
        self.started_at = time.monotonic()
        self._printed.clear()
        self._ready = False
        output = self.process.stdout
        assert output is not None
        self._reader = start_thread(f"output-{self.name}", lambda: self._copy(output))

    def is_ready(self) -> bool:
        if self.process and not self._ready and (self._printed.is_set() or not self.ready_text):
            self._ready = self.probe() if self.probe else bool(self.ready_text)
        return self.process is not None and self._ready

    def has_exited(self) -> bool:
        return self.process is not None and self.process.poll() is not None

    def terminate(self) -> None:
        """Signal the process and not its group: a worker's children are running jobs."""
        if self.process:
            self.process.terminate()

    def finish(self) -> str:
        """Kill whatever is left of its group, and say how it ended."""
        assert self.process is not None
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a zombie.
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()  # A pre-forked process that has only just started has no group of its own yet.
        status = self.process.wait()
        self.process = None
        self._reader.join(1)  # Print its remaining output before its exit is reported.
        return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"

    def _copy(self, output: IO[bytes]) -> None:
        with output:
            while data := output.readline(MAX_LINE_LENGTH):
                line = data.decode(errors="replace").rstrip()
                if line and not any(text in line for text in self.hidden):
                    self.say(line, self.name)
                if self.ready_text and self.ready_text in line:
                    self._printed.set()
