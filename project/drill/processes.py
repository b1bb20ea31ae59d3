"""Starts the processes of a drill run, and makes sure that none outlives it."""

import threading
from collections import deque
from dataclasses import replace

from project.drill.counts import DrillError
from project.drill.traffic import wait_until
from project.launcher.child import Child
from project.launcher.reaper import Reaper

START_TIMEOUT = 90
KEPT_LINES = 20


class Processes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: list[Child] = []
        self._closed = False
        self._reaper = Reaper()

    def start(self, child: Child) -> Child:
        """Start a copy of `child`. Wait until it is ready or, if it has no readiness check, has exited."""
        output: deque[str] = deque(maxlen=KEPT_LINES)
        child = replace(child, say=lambda line, _: output.append(line))
        with self._lock:
            if self._closed:  # Ctrl+C ends the main thread only, and a drill's own thread goes on.
                raise DrillError("The run is over.")
            child.start()
            process = child.process
            assert process is not None
            self._running.append(child)
            self._update_reaper()
        wait_until(START_TIMEOUT, lambda: process.poll() is not None or child.is_ready())
        if child.is_ready():
            return child
        ending = self.kill(child)
        if process.returncode or child.probe or child.ready_text:
            raise DrillError("\n  ".join([f"{child.name} {ending} before it was ready.", *output]))
        return child

    def kill(self, child: Child) -> str:
        """SIGKILL it and its children, and say how it ended."""
        with self._lock:
            if child.process is None:
                return "was stopped"
            ending = child.finish()
            self._running = [other for other in self._running if other is not child]
            self._update_reaper()
            return ending

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for child in reversed(self._running):
            self.kill(child)
        self._reaper.close()

    def _update_reaper(self) -> None:
        self._reaper.watch([[child.process.pid for child in self._running if child.process]])
