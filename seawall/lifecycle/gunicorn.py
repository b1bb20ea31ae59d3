"""The lifecycle under a WSGI server. WSGI has no lifespan events, so gunicorn's hooks are used."""

import os
import signal
import sys
import time
from functools import cache
from typing import Any

from seawall.config import config
from seawall.internals.gunicorn import current_worker
from seawall.lifecycle import current, events, exits
from seawall.lifecycle.signals import WAKE_SIGNAL, wake_main_thread
from seawall.processes.state import start_thread

BOOT_TIMEOUT = 60
POLL_EVERY = 0.005


def application_loaded() -> None:
    """Start the lifecycle in this gunicorn worker or, with --preload, in each worker that is forked later.

    Under any other server, the first request starts it.
    """
    if worker := current_worker():
        _start(worker)
    elif "gunicorn.arbiter" in sys.modules:
        _follow_forks(os.getpid())


def begin_request() -> None:
    if current.lifecycle is None:
        if worker := current_worker():
            _start(worker)  # With --preload, a request may come first.
        else:
            current.start_web()
            _finish_at_exit()


def _start(worker: Any) -> None:
    _finish_with(worker)
    current.start_web()


@cache
def _finish_with(worker: Any) -> None:
    """Shut down in gunicorn's `worker_exit` hook.

    Stopping an async service needs new threads, which can no longer be started in an atexit handler.
    """
    theirs = worker.cfg.worker_exit

    def worker_exit(server: Any, worker: Any) -> None:
        _finish()
        theirs(server, worker)

    worker.cfg.set("worker_exit", worker_exit)
    _warn_of_conflicts(worker.cfg)


def _warn_of_conflicts(options: Any) -> None:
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
            signal.signal(WAKE_SIGNAL, woken)
            start_thread("boot", await_boot)

    def await_boot() -> None:
        give_up_at = time.monotonic() + BOOT_TIMEOUT  # Not every child of the master is a worker.
        while time.monotonic() < give_up_at:
            if (worker := current_worker()) and worker.booted:
                _start(worker)
                wake_main_thread(until=lambda: signal.getsignal(WAKE_SIGNAL) is not woken)
                return
            time.sleep(POLL_EVERY)

    def woken(*_: object) -> None:
        if current.lifecycle is not None:
            current.lifecycle.signals.chain()

    os.register_at_fork(after_in_child=forked)
