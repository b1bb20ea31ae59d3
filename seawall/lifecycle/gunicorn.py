"""The lifecycle under a WSGI server, which has no events for it. gunicorn's own hooks stand in."""

import os
import signal
import sys
import time
from functools import cache
from typing import Any

from seawall.config import config
from seawall.lifecycle import current, events, exits
from seawall.lifecycle.signals import NUDGE, nudge
from seawall.processes.state import start_thread

BOOTS_WITHIN = 60
LOOK_EVERY = 0.005


def application_loaded() -> None:
    """Start in a gunicorn worker, or in each that is forked from here. Others wait for a request."""
    if worker := _worker():
        _start(worker)
    elif "gunicorn.arbiter" in sys.modules:
        _follow_forks(os.getpid())


def begin_request() -> None:
    if current.lifecycle is None:
        if worker := _worker():
            _start(worker)  # With --preload, a request may come first.
        else:
            current.start_web()
            _finish_at_exit()


def _worker() -> Any:
    """The gunicorn worker that this process is, once it has set up its signals."""
    base = sys.modules.get("gunicorn.workers.base")
    owner = getattr(signal.getsignal(signal.SIGABRT), "__self__", None)
    return owner if base and isinstance(owner, base.Worker) and owner.pid == os.getpid() else None


def _start(worker: Any) -> None:
    _finish_with(worker)
    current.start_web()


@cache
def _finish_with(worker: Any) -> None:
    """Unlike atexit, this hook runs while threads can still be started, as async services need."""
    theirs = worker.cfg.worker_exit

    def worker_exit(server: Any, worker: Any) -> None:
        _finish()
        theirs(server, worker)

    worker.cfg.set("worker_exit", worker_exit)
    _warn_of_misfits(worker.cfg)


def _warn_of_misfits(options: Any) -> None:
    server = config().server
    if options.graceful_timeout < server.shutdown_timeout:
        events.misfit(
            problem=f"gunicorn kills its workers after {options.graceful_timeout} s, before "
            f"server.shutdown_timeout ({server.shutdown_timeout:g} s) is over. Raise --graceful-timeout"
        )
    if server.drain_delay and not options.reuse_port and any(isinstance(it, str) for it in options.address):
        events.misfit(
            problem="gunicorn removes its Unix socket as soon as it is told to stop, so nothing can connect "
            "during server.drain_delay. Bind it to a TCP port"
        )


@cache
def _finish_at_exit() -> None:
    exits.before_joining(_finish)


def _finish() -> None:
    if current.lifecycle is not None:
        current.lifecycle.finish().result()


@cache
def _follow_forks(master: int) -> None:
    """With --preload no code of the application runs in a new worker, but only the main thread may chain
    signals. So a thread waits for the worker to boot, and then gets onto the main thread by a signal.
    """

    def forked() -> None:
        if os.getppid() == master:
            signal.signal(NUDGE, nudged)
            start_thread("boot", await_boot)

    def await_boot() -> None:
        give_up_at = time.monotonic() + BOOTS_WITHIN  # Not every child of the master is a worker.
        while time.monotonic() < give_up_at:
            if (worker := _worker()) and worker.booted:
                _start(worker)
                nudge(until=lambda: signal.getsignal(NUDGE) is not nudged)
                return
            time.sleep(LOOK_EVERY)

    def nudged(*_: object) -> None:
        if current.lifecycle is not None:
            current.lifecycle.signals.chain()

    os.register_at_fork(after_in_child=forked)
