"""Ends the subprocesses that an attempt has started.

Each subprocess is tagged with the attempt's id in an environment variable, which its own children inherit.
The tag finds them even after their parent or the job's process has died. A process group would not work,
because pool processes must stay in the worker's group, and jobs in threads share one process.
"""

import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any, Self

import psutil

from jobs import events
from seawall import cancellation
from seawall.cancellation import scopes
from seawall.cancellation.scopes import Scope, Watch
from seawall.processes.state import start_thread

VARIABLE = "SEAWALL_ATTEMPT"
GRACE = 1.0  # Seconds from SIGTERM to SIGKILL.
MAX_ROUNDS = 10  # A subprocess may start another while it is being ended.
POLL_EVERY = 0.25
_ENV_POSITION = 10  # Among the arguments of `Popen`.

_current: ContextVar["Subprocesses | None"] = ContextVar("seawall_subprocesses", default=None)


class Subprocesses:
    """Tracks the subprocesses started in the block, and ends them at a cancellation or when it exits."""

    _owner: "Subprocesses | None" = (
        None  # The attempt that has this whole process to itself, threads included.
    )

    def __init__(self, task_id: str, scope: Scope, *, owns_process: bool) -> None:
        self.interrupted = False  # Whether the cancellation ended a subprocess.
        self._task_id = task_id
        self._scope = scope
        self._owns_process = owns_process
        self._started: dict[subprocess.Popen[Any], str] = {}  # With the tag of each.
        self._watch: Watch | None = None
        self._pid = os.getpid()
        self._ended = False

    def __enter__(self) -> Self:
        _install()
        self._token = _current.set(self)
        if self._owns_process:
            Subprocesses._owner, self._earlier_children = self, _children()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _current.reset(self._token)
        self._ended = True
        if os.getpid() != self._pid:  # This is a child that the job has forked.
            return
        children: set[int] = set()
        if self._owns_process:  # Then even what `os.fork` or a C library started is known to be the job's.
            Subprocesses._owner, children = None, _children() - self._earlier_children
        if self._watch is None and not children:
            return
        if self._watch is not None:
            self._watch.__exit__()
        tags, succeeded = _tags(self._task_id), kind is None and not self.interrupted
        pids = self._running(tags)
        _end(lambda: [it for it in _find(tags, children | pids) if not (succeeded and _is_detached(it))])
        self._running(tags)  # Collects their exit status.
        for pid in children - pids:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)

    @classmethod
    def current(cls) -> "Subprocesses | None":
        subprocesses = _current.get() or cls._owner
        return None if subprocesses is None or subprocesses._ended else subprocesses

    def starting(self) -> str:
        """The tag for a subprocess that is about to start. Raises if the job has been cancelled."""
        cancellation.check()
        if self._watch is None:
            token = scopes.current.set(self._scope)
            self._watch = Watch(lambda: start_thread("end-subprocesses", self._interrupt))
            scopes.current.reset(token)
            self._watch.__enter__()
        scope = scopes.current.get() or self._scope
        while scope.parent is not None:
            scope = scope.parent
        usual, shielded = _tags(self._task_id)
        return usual if scope is self._scope else shielded

    def started(self, process: "subprocess.Popen[Any]", tag: str) -> None:
        with _lock:
            self._started = {it: its for it, its in self._started.items() if it.returncode is None}
            self._started[process] = tag

    def _running(self, tags: Collection[str]) -> set[int]:
        return {it.pid for it, tag in self._started.copy().items() if tag in tags and it.poll() is None}

    def _interrupt(self) -> None:
        def find() -> list[psutil.Process]:
            found = _find(tags, self._running(tags))
            if self._ended:
                return []
            self.interrupted |= bool(found)
            return found

        tags = _tags(self._task_id)[:1]
        while not self._ended:  # Repeat, because a subprocess may have been starting during the search.
            _end(find)
            time.sleep(POLL_EVERY)


def kill(task_id: str, parent: psutil.Process | None = None) -> None:
    """For the worker's main process: kill the subprocesses of an attempt whose own process cannot.

    `parent` is that process, if it still exists.
    """
    children = {child.pid for child in parent.children() if not _is_detached(child)} if parent else set()
    _end(lambda: _find(_tags(task_id), children), grace=0)


def _tags(task_id: str) -> tuple[str, str]:
    """The usual tag, and the tag for subprocesses that start inside `cancellation.shield()`."""
    return task_id, f"{task_id} shielded"


def _find(tags: Collection[str], pids: Collection[int]) -> list[psutil.Process]:
    """The living processes that have one of these tags or ids, and their descendants."""
    found: list[psutil.Process] = []
    others: dict[int, list[psutil.Process]] = {}  # By their parent's id.
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid in pids or _tag_of(process) in tags:
                found.append(process)
            else:
                others.setdefault(process.ppid(), []).append(process)
    for process in found:  # The list grows during the loop, which so reaches all descendants.
        found.extend(others.pop(process.pid, ()))
    return _living(found)


def _tag_of(process: psutil.Process) -> str | None:
    try:
        tag: str | None = process.environ().get(VARIABLE)
    except (psutil.Error, OSError):  # The process belongs to another user.
        return None
    return tag


def _end(find: Callable[[], list[psutil.Process]], grace: float = GRACE) -> None:
    for _ in range(MAX_ROUNDS):
        if not (found := find()):
            return
        if grace:
            _signal(found, psutil.Process.terminate, wait=grace)
        _signal(found, psutil.Process.kill, wait=0.1)
        grace = 0
    if found := find():
        events.programs_left(pids=", ".join(str(process.pid) for process in found))


def _signal(processes: list[psutil.Process], send: Callable[[psutil.Process], None], wait: float) -> None:
    for process in processes:
        with suppress(psutil.Error):
            send(process)
    # Not `psutil.wait_procs`, which would take the exit status that the job is waiting for.
    give_up_at = time.monotonic() + wait
    while _living(processes) and time.monotonic() < give_up_at:
        time.sleep(0.005)


def _living(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    living = []
    for process in processes:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def _is_detached(process: psutil.Process) -> bool:
    try:
        return os.getsid(process.pid) != os.getsid(0)
    except OSError:
        return True


def _children() -> set[int]:
    """The ids of this process's children. Usually there are none, and one system call says so."""
    if hasattr(os, "waitid"):
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return set()
    # Linux lists the children directly, while psutil reads every process of the host.
    with suppress(OSError):
        lists = [Path(f"/proc/self/task/{thread}/children") for thread in os.listdir("/proc/self/task")]
        return {int(pid) for each in lists for pid in each.read_bytes().split()}
    return {child.pid for child in psutil.Process().children()}


_lock = threading.Lock()


@cache
def _install() -> None:
    """Python has no hook that tells a new subprocess's id or can add to its environment."""
    popen, system = subprocess.Popen.__init__, os.system

    @wraps(popen)
    def tagging_popen(self: "subprocess.Popen[Any]", /, *args: Any, **kwargs: Any) -> None:
        if (subprocesses := Subprocesses.current()) is None:
            return popen(self, *args, **kwargs)
        tag = subprocesses.starting()
        if len(args) <= _ENV_POSITION:
            kwargs["env"] = {**(os.environ if kwargs.get("env") is None else kwargs["env"]), VARIABLE: tag}
        popen(self, *args, **kwargs)
        return subprocesses.started(self, tag)

    @wraps(system)
    def tagging_system(command: Any) -> int:
        if (subprocesses := Subprocesses.current()) is None:
            return system(command)
        tag, script = shlex.quote(subprocesses.starting()), shlex.quote(os.fsdecode(command))
        return system(f"export {VARIABLE}={tag}; exec /bin/sh -c {script}")

    subprocess.Popen.__init__ = tagging_popen  # type: ignore[method-assign,assignment]
    os.system = tagging_system
