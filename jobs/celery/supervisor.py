"""Starts a worker's sidecars, starts them again if they die or freeze, and stops them with the worker."""

import json
import logging
import math
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from jobs import events, sidecars
from jobs.config import config
from jobs.execution.shutdown import shutdown_limit
from seawall.processes import standby

RESTART_EVERY = 2.0  # The least time between restarts, so that a crash loop does not take a whole core.
CHECK_EVERY = 0.5  # Seconds between two checks for a heartbeat, and between two heartbeats.
MIN_SILENCE = 3.0  # However short the lease, a sidecar may be silent for so many seconds.


class Supervisor:
    def __init__(self, hostname: str) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._kill_at = math.inf
        self._hostname, self._worker = hostname, f"{hostname[:200]} {secrets.token_hex(8)}"
        self._children: list[_Child] = []
        self._unneeded = dict(sidecars.registry)
        self._add(lambda sidecar: sidecar.is_needed())

    def add_those_with_work(self) -> None:
        """This runs SQL. `keep_running` starts what it has added."""
        self._add(lambda sidecar: sidecar.has_stored_work())

    def _add(self, is_wanted: Callable[[sidecars.Sidecar], bool]) -> None:
        for name in [name for name, sidecar in self._unneeded.items() if is_wanted(sidecar)]:
            del self._unneeded[name]
            with self._lock:
                self._children.append(_Child(name, self._hostname, self._worker))

    def keep_running(self, queues: Sequence[str], task_events: bool) -> None:
        with self._lock:
            if self._kill_at == math.inf:
                for child in self._children:
                    child.keep_running(json.dumps({"queues": queues, "task_events": task_events}))

    def kill_frozen(self) -> None:
        """Call this every `CHECK_EVERY` seconds. `keep_running` replaces a sidecar that it has killed."""
        with self._lock:
            for child in self._children:
                child.kill_if_frozen(max(config().jobs.lease / 3, MIN_SILENCE))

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

    def _processes(self) -> list[standby.Process]:
        return [child.process for child in self._children if child.process]


class _Child:
    """Never a fork of the running worker, so that it is the same under every pool and on every system."""

    def __init__(self, name: str, hostname: str, worker: str) -> None:
        self.process: standby.Process | None = None
        self._name = name
        self._command = [sys.executable, "-m", "jobs.celery.sidecar", name, hostname, worker]
        self._start_at = 0.0
        self._sent = ""
        self._heartbeats = -1  # The end of the pipe from which they are read.
        self._has_started = False
        self._silent_checks = 0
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
            os.close(self._heartbeats)
        if self.process is None and time.monotonic() >= self._start_at:
            self._start_at, self._sent = time.monotonic() + RESTART_EVERY, ""
            self._start()
        if self.process and self.process.stdin and settings != self._sent:
            self._sent = settings
            with suppress(BrokenPipeError):
                self.process.stdin.write(f"{settings}\n".encode())

    def kill_if_frozen(self, max_silence: float) -> None:
        """Silence is counted in checks, and not read from a clock.

        While the whole worker is frozen or short of CPU, the checks are as late as the heartbeats.
        """
        if self.process is None or self.process.poll() is not None:
            return
        with suppress(BlockingIOError):
            if os.read(self._heartbeats, 65536):
                self._has_started, self._silent_checks = True, 0
                return
        # Importing a project may take any time, so before the first heartbeat only a stopped process counts.
        is_silent = self._has_started or psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED
        self._silent_checks = self._silent_checks + 1 if is_silent else 0
        if self._silent_checks == math.ceil(max_silence / CHECK_EVERY):
            logging.getLogger("seawall.jobs").error(
                "The %s has been frozen for %.3g s, so its process %d is killed",
                self._name,
                max_silence,
                self.process.pid,
            )
            self.process.kill()

    def _start(self) -> None:
        # Celery has the working directory on the path only while it imports the project.
        path = os.pathsep.join([*filter(None, sys.path), os.getcwd()])
        ours, theirs = os.pipe()
        try:
            self.process = standby.start(
                [*self._command, str(theirs)],
                name=self._name,
                pass_fds=[theirs],
                env=os.environ | {"PYTHONPATH": path},
            )
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        os.set_blocking(ours, False)
        self._heartbeats, self._has_started, self._silent_checks = ours, False, 0
