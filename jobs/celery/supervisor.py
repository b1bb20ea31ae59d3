"""Starts a worker's sidecars, starts them again if they die, and stops them with the worker."""

import json
import math
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from jobs import events, sidecars
from jobs.execution.shutdown import shutdown_limit

RESTART_EVERY = 2.0  # The least time between restarts, so that a crash loop does not take a whole core.


class Supervisor:
    def __init__(self, hostname: str) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._kill_at = math.inf
        worker = f"{hostname[:200]} {secrets.token_hex(8)}"
        self._children = [
            _Child(name, hostname, worker)
            for name, sidecar in sidecars.registry.items()
            if sidecar.is_needed()
        ]

    def keep_running(self, queues: Sequence[str], task_events: bool) -> None:
        with self._lock:
            if self._kill_at == math.inf:
                for child in self._children:
                    child.keep_running(json.dumps({"queues": queues, "task_events": task_events}))

    def stop(self) -> None:
        with self._lock:
            if self._kill_at == math.inf:
                self._kill_at = time.monotonic() + shutdown_limit()
                for process in self._processes():
                    process.terminate()

    def join(self) -> None:
        if os.getpid() != self._pid:  # A forked child inherits the worker's exit handlers.
            return
        self.stop()
        for process in self._processes():
            try:
                process.wait(max(0, self._kill_at - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _processes(self) -> list[subprocess.Popen[bytes]]:
        return [child.process for child in self._children if child.process]


class _Child:
    """A new interpreter and not a fork, so that it is the same under every pool and on every system."""

    def __init__(self, name: str, hostname: str, worker: str) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._name = name
        self._command = [sys.executable, "-m", "jobs.celery.sidecar", name, hostname, worker]
        self._start_at = 0.0
        self._sent = ""
        os.register_at_fork(after_in_child=self._close_input)

    def _close_input(self) -> None:
        """A sidecar takes the end of its input as the worker's death, so pool children close the pipe."""
        if self.process and self.process.stdin:
            self.process.stdin.close()

    def keep_running(self, settings: str) -> None:
        """`settings` is a line for its standard input, which is sent whenever it changes."""
        if self.process and (status := self.process.poll()) is not None:
            events.sidecar_died(name=self._name, status=status)
            self.process.communicate()  # Closes the pipe.
            self.process = None
        if self.process is None and time.monotonic() >= self._start_at:
            self._start_at, self._sent = time.monotonic() + RESTART_EVERY, ""
            # Celery has the working directory on the path only while it imports the project.
            path = os.pathsep.join([*filter(None, sys.path), os.getcwd()])
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, bufsize=0, env=os.environ | {"PYTHONPATH": path}
            )
        if self.process and self.process.stdin and settings != self._sent:
            self._sent = settings
            with suppress(BrokenPipeError):
                self.process.stdin.write(f"{settings}\n".encode())
