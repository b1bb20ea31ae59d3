"""Starts Python programs in processes that were forked in advance, and so share what their parent had loaded.

A standby is forked while its parent has no thread and no connection, and then waits for one command. Without
a standby, `start` runs a new interpreter.
"""

import ctypes
import fcntl
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NoReturn, TypeAlias

import psutil

MAX_DESCRIPTORS = 16
_PR_SET_CHILD_SUBREAPER = 36

_waiting: list[tuple[int, socket.socket]] = []  # The process id of each standby, and the way to reach it.


class Forked:
    """What Seawall uses of `subprocess.Popen`, for a standby that has been given its command."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.stdin: IO[bytes] | None = None
        self.stdout: IO[bytes] | None = None
        self.returncode: int | None = None
        self._lock = threading.Lock()

    def poll(self) -> int | None:
        with self._lock:
            try:
                if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
                    self.returncode = os.waitstatus_to_exitcode(ended[1])
            except ChildProcessError:  # SIGCHLD is ignored, so the system has kept no status.
                self.returncode = 0
            return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        started = time.monotonic()
        while (status := self.poll()) is None:
            if timeout is not None and time.monotonic() - started >= timeout:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.005)
        return status

    def communicate(self) -> None:
        if self.stdin:
            self.stdin.close()
        self.wait()

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


Process: TypeAlias = subprocess.Popen[bytes] | Forked


def can_fork(inherited: Collection[int] = ()) -> bool:
    """Return whether this process has one thread and no connection, so that it is safe to fork.

    A fork would lose any other thread, and all standbys would share any open connection.
    """
    if sys.platform != "linux":  # macOS's system libraries do not survive a fork.
        return False
    own = psutil.Process()
    return own.num_threads() == 1 and all(it.fd in (0, 1, 2, *inherited) for it in own.net_connections("all"))


def prepare(count: int, on_command: Callable[[list[str]], object] = bool) -> None:
    """Fork standbys, which call `on_command` just before they run their command.

    Each leaves this function by `SystemExit` when its program ends, so the caller must skip any
    clean-up that is meant for the parent alone.
    """
    for _ in range(count):
        ours, theirs = socket.socketpair()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        if (pid := os.fork()) == 0:
            ours.close()
            serve(theirs, on_command)
        theirs.close()
        adopt(pid, ours)


def adopt(pid: int, channel: socket.socket) -> None:
    """Use a child of this process that calls `serve` on the other end of `channel`."""
    _waiting.append((pid, channel))


def adopt_orphans(enabled: bool) -> bool:
    """While enabled, a descendant whose parent exits becomes this process's child. Only Linux can."""
    arguments = map(ctypes.c_ulong, (enabled, 0, 0, 0))
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *arguments)


def dismiss() -> None:
    """End the standbys that have no command."""
    while _waiting:
        pid, channel = _waiting.pop()
        channel.close()
        (unused := Forked(pid)).kill()
        unused.wait()


def start(
    command: Sequence[str],
    *,
    name: str,
    env: Mapping[str, str] | None = None,
    cwd: os.PathLike[str] | None = None,
    pass_fds: Sequence[int] = (),
    detached: bool = False,
) -> Process:
    """A `detached` process has its own session and no input, and all its output is read from `stdout`.

    Any other shares this process's output, and reads what is written to `stdin`.
    A standby takes `name` as its process name.
    """
    while _waiting and cwd is None and list(command[:2]) == [sys.executable, "-m"]:
        pid, channel = _waiting.pop(0)
        process = Forked(pid)
        try:
            with channel:
                _send(channel, process, name, command, os.environ if env is None else env, pass_fds, detached)
            return process
        except OSError:  # It has been killed.
            process.kill()
            process.wait()
    return subprocess.Popen(
        command,
        env=env,
        cwd=cwd,
        pass_fds=pass_fds,
        bufsize=-1 if detached else 0,
        stdin=subprocess.DEVNULL if detached else subprocess.PIPE,
        stdout=subprocess.PIPE if detached else None,
        stderr=subprocess.STDOUT if detached else None,
        start_new_session=detached,
    )


def _send(
    channel: socket.socket,
    process: Forked,
    name: str,
    command: Sequence[str],
    env: Mapping[str, str],
    pass_fds: Sequence[int],
    detached: bool,
) -> None:
    descriptors = {number: number for number in pass_fds}  # By the number that each has in the standby.
    with ExitStack() as theirs:
        readable, writable = os.pipe()
        theirs.callback(os.close, writable if detached else readable)
        if detached:
            process.stdout = os.fdopen(readable, "rb")
            descriptors |= {0: theirs.enter_context(open(os.devnull)).fileno(), 1: writable, 2: writable}
        else:
            process.stdin = os.fdopen(writable, "wb", 0)
            descriptors[0] = readable
        socket.send_fds(channel, [b" "], list(descriptors.values()))
    order = [name, list(command), dict(env), list(descriptors), detached]
    channel.sendall(json.dumps(order).encode() + b"\n")


def serve(channel: socket.socket, on_command: Callable[[list[str]], object]) -> NoReturn:
    """Wait for a command and run it. Exits if the parent does so first."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl+C.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with channel, channel.makefile("rb") as lines:
        received = socket.recv_fds(channel, 1, MAX_DESCRIPTORS)[1]
        if not (line := lines.readline()).endswith(b"\n"):
            os._exit(0)
    name, command, env, numbers, detached = json.loads(line)
    if detached:
        os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _install(dict(zip(numbers, received, strict=True)))
    os.environ.clear()
    os.environ.update(env)
    sys.argv = command[2:]
    _rename(name)
    on_command(command)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    sys.exit()


def _install(descriptors: dict[int, int]) -> None:
    """Give each descriptor its number, which another of them may have at present."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    above = max(*descriptors, *descriptors.values()) + 1
    moved = {number: fcntl.fcntl(it, fcntl.F_DUPFD, above) for number, it in descriptors.items()}
    for it in descriptors.values():
        os.close(it)
    for number, it in moved.items():
        os.dup2(it, number)
        os.close(it)
    sys.stdin = os.fdopen(0, closefd=False)


def _rename(name: str) -> None:
    """A standby keeps its parent's command line, so `top` and `ps -e` tell the two apart by this name."""
    with suppress(OSError):
        Path("/proc/self/comm").write_text(name)


def _forget() -> None:
    """Close the standbys' sockets in a forked child.

    A standby learns that its parent has exited when its socket closes, so no other child may keep it open.
    """
    while _waiting:
        _waiting.pop()[1].close()


os.register_at_fork(after_in_child=_forget)
