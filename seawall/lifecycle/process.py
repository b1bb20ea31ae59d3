"""Starts a process's services, and runs its graceful shutdown."""

import os
import signal
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

from seawall.cancellation import timers
from seawall.config import config
from seawall.errors import Reason
from seawall.lifecycle import events, exits, requests
from seawall.lifecycle.deadlines import ShutdownDeadlines, shutdown_deadlines
from seawall.lifecycle.signals import Signals
from seawall.processes import configurations
from seawall.processes.state import start_thread
from seawall.services import declarations
from seawall.services.declarations import Service
from seawall.services.host import Host
from seawall.telemetry import counters

POLL_EVERY = 0.02
FINAL_LOG_TIMEOUT = 0.2
EXIT_TIMEOUT = 1.0


class Lifecycle:
    def __init__(self, services: Iterable[Service], *, has_port: bool) -> None:
        self.host = Host(declarations.warm_ups, services, self._service_died)
        self.signals = Signals(self._signalled, self._force_exit)
        self.draining = False
        self.stopped: Future[None] = Future()
        self._settings = config().server
        self._has_port = has_port
        self._failed = False
        self._served = threading.Event()  # The server has finished with its requests.
        # Each cause is the reason to stop and the signal to pass to the server. These are queues because,
        # unlike an event, a SimpleQueue is safe to use in a signal handler.
        self._causes: SimpleQueue[tuple[str, int | None]] = SimpleQueue()
        self._forced_exits: SimpleQueue[int] = SimpleQueue()

    def start(self) -> None:
        start_thread("shutdown", self._shut_down)
        self.host.start()

    def finish(self) -> Future[None]:
        """Call once the server has stopped serving, for whatever reason. Wait for the result, then exit."""
        self._served.set()
        self._ask("the server is exiting", None)
        return self.stopped

    def _signalled(self, number: int) -> None:
        self._ask(signal.Signals(number).name, number)

    def _service_died(self, name: str) -> None:
        self._failed = True
        self._ask(f"the service {name} died", signal.SIGTERM)

    def _ask(self, cause: str, number: int | None) -> None:
        self.draining = True
        self._causes.put((cause, number))

    def _force_exit(self, number: int) -> None:
        self._forced_exits.put(number)

    def _await_forced_exit(self) -> None:
        number = self._forced_exits.get()
        timers.call_at(time.monotonic() + FINAL_LOG_TIMEOUT, partial(os._exit, 128 + number))
        events.hurried()
        exits.at_once(128 + number)

    def _shut_down(self) -> None:
        cause, number = self._causes.get()
        began = time.monotonic()
        # Ctrl+C skips the drain delay, since no load balancer is involved.
        delay = self._settings.drain_delay if self._has_port and number == signal.SIGTERM else 0
        times = shutdown_deadlines(began, delay, self._settings.shutdown_timeout)
        if number is not None:
            timers.call_at(times.exit, partial(os._exit, 1))  # Fires even if logging blocks this thread.
            start_thread("forced-exit", self._await_forced_exit)
        events.stopping(cause=cause)
        if delay:
            events.draining(delay=round(times.close_port - began, 2))
            self._served.wait(times.close_port - time.monotonic())
        if number is not None and not self._served.is_set():
            self.signals.pass_on(number)
        self._finish_requests(times)
        overran = self.host.stop(by=times.give_up)
        while not self._is_idle() and time.monotonic() < times.give_up:
            time.sleep(POLL_EVERY)
        if not self._is_idle():
            overran += requests.names(requests.snapshot()) or ["the server's open connections"]
        if overran:
            events.overran(what=", ".join(overran))
        else:
            events.stopped(seconds=time.monotonic() - began)
        configurations.withdraw()
        counters.flush()  # uvicorn ends itself with a signal, which skips atexit.
        # The server cannot exit with a failure status, and would wait for its requests for ever.
        if self._failed or (overran and number is not None):
            exits.at_once(1)
        if overran:  # The server is exiting by itself, perhaps with a status that asks for a reload.
            exits.before_joining(_limit_the_exit)
        self.stopped.set_result(None)
        if number is not None:
            self._name_lingering_threads(times)

    def _finish_requests(self, times: ShutdownDeadlines) -> None:
        while not self._is_idle() and (now := time.monotonic()) < times.stop_services:
            # Repeat this, since a server may still be starting queued requests.
            if now >= times.cancel_requests:
                late = [it for it in requests.snapshot() if it.scope and it.scope.reason is None]
                if late:
                    events.cancelling(what=", ".join(requests.names(late)))
                for request in late:
                    assert request.scope is not None
                    request.scope.cancel(Reason.SHUTDOWN)
            time.sleep(POLL_EVERY)

    def _is_idle(self) -> bool:
        # A request may still be running after its client has left and the server has stopped tracking it.
        return not requests.in_progress and (self._served.is_set() or not self.signals.chained)

    def _name_lingering_threads(self, times: ShutdownDeadlines) -> None:
        """Report the non-daemon threads that keep the process alive. Normally it has exited by then."""
        time.sleep(max(0, (times.give_up + times.exit) / 2 - time.monotonic()))
        main = threading.main_thread()
        alive = [f"the thread {it.name}" for it in threading.enumerate() if not it.daemon and it is not main]
        events.overran(what=", ".join(alive) or "the server to exit")
        exits.at_once(1)


def _limit_the_exit() -> None:
    timers.call_at(time.monotonic() + EXIT_TIMEOUT, partial(os._exit, 1))
