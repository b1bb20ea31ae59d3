"""Loads the site once for all its Python processes, which then share that memory.

`up` forks them in advance as standbys, which wait for a command (see `seawall.processes.standby`). A reload
needs the new configuration and code, so then this module runs as a program: it loads the site, forks the
standbys and exits, and `up` becomes their parent.
"""

import gc
import os
import runpy
import socket
import struct
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module

import django
from django.conf import settings
from django.db import connections

from jobs import sidecars
from project.launcher.child import Child
from seawall.processes import standby

# Modules that more than one process would import after its start.
_SHARED = (
    "celery.app.trace",
    "celery.apps.worker",
    "celery.bin.celery",
    "celery.concurrency.prefork",
    "celery.events.dispatcher",
    "cffi.cparser",  # Celery calls prctl through it in each pool process.
    "jobs.celery.worker",
    "kombu.transport.redis",
    "outbound.wire.async_exchange",
)
_PID = struct.Struct("q")


def fork_from_here(count: int) -> None:
    if _load():
        standby.prepare(count, _before_command)


def fork_from_new_process(
    count: int, env: Mapping[str, str] | None, reserved: Sequence[int], run: Callable[[Child], object]
) -> None:
    """Fork `count` standbys from a new process that has loaded the current code.

    `run` runs that process to its end. The standbys keep the descriptor numbers in `reserved` free.
    """
    if not standby.adopt_orphans(True):
        return
    with ExitStack() as stack:
        stack.callback(standby.adopt_orphans, False)
        pairs = [socket.socketpair() for _ in range(count)]
        numbers = [stack.enter_context(theirs).fileno() for _, theirs in pairs]
        command = [sys.executable, "-m", __name__, *(",".join(map(str, it)) for it in (numbers, reserved))]
        run(Child("loader", command, env, descriptors=[*numbers, *reserved]))
    for ours, _ in pairs:
        pid = b""
        with suppress(OSError):
            pid = ours.recv(_PID.size, socket.MSG_DONTWAIT)
        if pid:
            standby.adopt(_PID.unpack(pid)[0], ours)
        else:
            ours.close()


def _load(inherited: Collection[int] = ()) -> bool:
    """Import the site and the shared modules, and return whether it is safe to fork."""
    try:
        import_module(settings.ROOT_URLCONF)
    except Exception:  # The web process reports it.
        return False
    for name in _SHARED:
        with suppress(ImportError):  # A library may move its modules, which then costs only memory.
            import_module(name)
    connections.close_all()
    gc.freeze()  # A collection writes to each object that it visits, which would unshare its page.
    return standby.can_fork(inherited)


def _before_command(command: list[str]) -> None:
    # Read the settings again, because the command's environment names its copy of seawall.toml and may set
    # more values.
    sys.modules.pop("project.settings", None)
    settings.SEAWALL = runpy.run_module(settings.SETTINGS_MODULE)["SEAWALL"]
    if "worker" in command:
        standby.prepare(sum(sidecar.is_needed() for sidecar in sidecars.registry.values()))


def main(numbers: str, reserved: str) -> None:
    for number in reserved.split(","):  # Only the web process may keep the site's port open.
        os.dup2(sys.stdin.fileno(), int(number))
    channels = [socket.socket(fileno=int(number)) for number in numbers.split(",")]
    django.setup()
    if not _load(inherited=[channel.fileno() for channel in channels]):
        return
    while channels:
        with channels.pop() as channel:
            if (pid := os.fork()) == 0:
                for other in channels:
                    other.close()
                standby.serve(channel, _before_command)
            channel.sendall(_PID.pack(pid))
    os._exit(0)  # The exit handlers belong to the standbys now.


if __name__ == "__main__":
    main(*sys.argv[1:])
