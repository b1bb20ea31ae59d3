import os
import re
import signal
import subprocess
from contextlib import suppress

import psutil

from tests.support import preloaded
from tests.support.waiting import eventually

START_TIMEOUT = 60  # Generous, because tests share the machine.


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    """A real process with its output in a file. `url` and `port` are set if it listens."""

    url = None
    port = None

    def __init__(self, command, log_file, **options):
        self.log_file = log_file
        options.setdefault("stdin", subprocess.DEVNULL)
        with log_file.open("ab") as output:
            self._popen = preloaded.popen(
                command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **options
            )
        self.pid = self._popen.pid
        self._root = psutil.Process(self.pid)
        self._family = {self._root}

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    @property
    def running(self):
        return self._popen.poll() is None

    def children(self):
        """Its living descendants, as psutil processes."""
        try:
            children = self._root.children(recursive=True)
        except psutil.NoSuchProcess:
            return []
        self._family.update(children)  # Once orphaned, they could not be found again.
        return list(filter(is_running, children))

    def survivors(self):
        """Which of it and the descendants seen so far are still running."""
        self.children()
        return list(filter(is_running, self._family))

    def wait_until(self, condition, timeout=START_TIMEOUT):
        """Like `eventually`, but fails at once if the process exits."""

        def met():
            running = self.running
            value = condition()
            assert value or running, f"{self._popen.args} exited with {self._popen.returncode}:\n{self.log}"
            return value

        return eventually(met, timeout, every=0.05)

    def wait_for_log(self, pattern, timeout=START_TIMEOUT):
        return self.wait_until(lambda: re.search(pattern, self.log), timeout)

    def wait(self, timeout=40):
        """Its exit status."""
        return self._popen.wait(timeout)

    def send_signal(self, number):
        """Signal this process alone."""
        self.children()
        self._popen.send_signal(number)

    def stop(self, number=signal.SIGTERM, timeout=40):
        """Ask it to stop, and return its exit status."""
        self.send_signal(number)
        return self.wait(timeout)

    def kill(self):
        """SIGKILL it and all its descendants."""
        self.freeze()  # Or one of them could react to the death of another.
        if self.running:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self._signal_all(signal.SIGKILL)
        self._popen.wait()
        eventually(lambda: not self.survivors())

    def freeze(self):
        """SIGSTOP it and all its descendants."""
        self.send_signal(signal.SIGSTOP)  # First, so that it starts no more of them.
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        for process in self.survivors():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
