"""One process's way from start to exit."""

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
from seawall.lifecycle.signals import Signals
from seawall.lifecycle.timetable import Timetable, timetable
from seawall.processes.state import start_thread
from seawall.services import declarations
from seawall.services.declarations import Service
from seawall.services.host import Host
from seawall.telemetry import counters

LOOK_EVERY = 0.02
LAST_WORDS_WITHIN = 0.2
EXITS_WITHIN = 1.0


class Lifecycle:
    def __init__(self, services: Iterable[Service], *, has_port: bool) -> None:
        self.host = Host(declarations.warm_ups, services, self._service_died)
        self.signals = Signals(self._signalled, self._hurry)
        self.draining = False
        self.stopped: Future[None] = Future()
        self._settings = config().server
        self._has_port = has_port
        self._failed = False
        self._served = threading.Event()  # The server has finished with its requests.
        # Why to stop, and the signal for the server. Unlike an event, these are safe in a signal handler.
        self._causes: SimpleQueue[tuple[str, int | None]] = SimpleQueue()
        self._hurries: SimpleQueue[int] = SimpleQueue()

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

    def _hurry(self, number: int) -> None:
        self._hurries.put(number)

    def _await_hurry(self) -> None:
        number = self._hurries.get()
        timers.call_at(time.monotonic() + LAST_WORDS_WITHIN, partial(os._exit, 128 + number))
        events.hurried()
        exits.at_once(128 + number)

    def _shut_down(self) -> None:
        cause, number = self._causes.get()
        began = time.monotonic()
        # Ctrl+C comes from a person, with no balancer to wait for.
        delay = self._settings.drain_delay if self._has_port and number == signal.SIGTERM else 0
        times = timetable(began, delay, self._settings.shutdown_timeout)
        if number is not None:
            timers.call_at(times.exit, partial(os._exit, 1))  # Holds even if the log blocks this thread.
            start_thread("hurry", self._await_hurry)
        events.stopping(cause=cause)
        if delay:
            events.draining(delay=round(times.close_port - began, 2))
            self._served.wait(times.close_port - time.monotonic())
        if number is not None and not self._served.is_set():
            self.signals.pass_on(number)
        self._finish_requests(times)
        overran = self.host.stop(by=times.give_up)
        while not self._is_idle() and time.monotonic() < times.give_up:
            time.sleep(LOOK_EVERY)
        if not self._is_idle():
            overran += requests.names(requests.snapshot()) or ["the server's open connections"]
        if overran:
            events.overran(what=", ".join(overran))
        else:
            events.stopped(seconds=time.monotonic() - began)
        counters.send_the_rest()  # uvicorn ends itself with a signal, which skips atexit.
        # A server knows only one way to exit, and waits for ever for its requests.
        if self._failed or (overran and number is not None):
            exits.at_once(1)
        if overran:  # The server is exiting by itself, perhaps with a status that asks for a reload.
            exits.before_joining(_limit_the_exit)
        self.stopped.set_result(None)
        if number is not None:
            self._name_lingering_threads(times)

    def _finish_requests(self, times: Timetable) -> None:
        while not self._is_idle() and (now := time.monotonic()) < times.stop_services:
            if now >= times.cancel_requests:  # Each time round: a server may still be starting queued ones.
                late = [it for it in requests.snapshot() if it.scope and it.scope.reason is None]
                if late:
                    events.cancelling(what=", ".join(requests.names(late)))
                for request in late:
                    assert request.scope is not None
                    request.scope.cancel(Reason.SHUTDOWN)
            time.sleep(LOOK_EVERY)

    def _is_idle(self) -> bool:
        # A request whose client has left may outlive the server's interest in it.
        return not requests.in_progress and (self._served.is_set() or not self.signals.chained)

    def _name_lingering_threads(self, times: Timetable) -> None:
        """The process has normally gone before this wakes. Python waits for threads that are no daemons."""
        time.sleep(max(0, (times.give_up + times.exit) / 2 - time.monotonic()))
        main = threading.main_thread()
        held_by = [
            f"the thread {it.name}" for it in threading.enumerate() if not it.daemon and it is not main
        ]
        events.overran(what=", ".join(held_by) or "the server to exit")
        exits.at_once(1)


def _limit_the_exit() -> None:
    timers.call_at(time.monotonic() + EXITS_WITHIN, partial(os._exit, 1))
