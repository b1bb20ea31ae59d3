"""Runs a process's warm-ups, then starts its services in order, and stops them in reverse."""

import itertools
import random
import threading
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import suppress

from seawall import cancellation
from seawall.cancellation.scopes import Scope
from seawall.errors import Cancelled, Reason
from seawall.limits.backoff import backoff
from seawall.processes.state import start_thread
from seawall.services import events
from seawall.services.calls import attempt, drop_connections, summary
from seawall.services.channel import Receiver
from seawall.services.declarations import Service, WarmUp
from seawall.services.runner import ServiceRunner

FIRST_PAUSE = 0.5
MAX_PAUSE = 10.0
UNWINDING = 1.0  # How long after its timeout a warm-up is taken to be stuck.
DRAIN = 0.8  # The share of the time left in which a channel may empty.


class Host:
    def __init__(
        self, warm_ups: Iterable[WarmUp], services: Iterable[Service], on_death: Callable[[str], None]
    ) -> None:
        self.runners = [ServiceRunner(service, on_death) for service in services]
        self._warm_ups = list(warm_ups)
        self.not_ready: str | None = "Warm-up has not begun." if self._warm_ups else None
        self._warming = Scope()
        self._warmer: threading.Thread | None = None
        self._at = ""
        self._starting = threading.Lock()

    def start(self) -> None:
        """Returns at once: a process is live while it warms up."""
        for runner in self.runners:
            if runner.service.channel is not None:
                Receiver(runner.service.channel).open(runner.service.name)
        if self._warm_ups:
            self._warmer = start_thread("warm-up", self._warm_up)
        else:
            self._start_services()

    def troubles(self) -> list[str]:
        return [f"{it.service.name} {trouble}." for it in self.runners if (trouble := it.trouble())]

    def stop(self, by: float) -> list[str]:
        """Stop the services and the warm-up. Return the names of those still running at the time `by`."""
        with self._starting:
            self._warming.cancel(Reason.SHUTDOWN)
        for runner in reversed(self.runners):
            if runner.service.channel is not None:
                Receiver(runner.service.channel).close()
                runner.ended_by(_share(DRAIN, by))
            runner.cancel()
            # Services stop in reverse order, and one that hangs must leave time for the rest.
            runner.ended_by(_share(0.5, by))
        overran = [f"the service {it.service.name}" for it in reversed(self.runners) if not it.ended_by(by)]
        for runner in self.runners:
            channel = runner.service.channel
            if channel is not None and (lost := Receiver(channel).discard() + runner.in_flight):
                events.items_lost(service=runner.service.name, count=lost)
        if self._warmer is not None:
            self._warmer.join(max(0, by - time.monotonic()))
            if self._warmer.is_alive():
                overran.append(f"the warm-up {self._at}")
        return overran

    def _warm_up(self) -> None:
        with self._warming, suppress(Cancelled):
            for warm_up in self._warm_ups:
                self._at = warm_up.name
                self.not_ready = f"{warm_up.name} is running."
                self._pass(warm_up)
            self._start_services()

    def _pass(self, warm_up: WarmUp) -> None:
        for failures in itertools.count(1):
            started = time.monotonic()
            error = self._try(warm_up)
            cancellation.check()
            if error is None:
                events.warmed_up(name=warm_up.name, seconds=time.monotonic() - started)
                return
            if not warm_up.required:
                events.warm_up_failed(error, name=warm_up.name, error=summary(error), then="Going on.")
                return
            self.not_ready = f"{warm_up.name} failed, and is being tried again: {summary(error)}."
            pause = backoff(failures, FIRST_PAUSE, MAX_PAUSE, random.random())
            traceback, then = error if failures == 1 else None, f"Trying again in {pause:.1f} s."
            events.warm_up_failed(traceback, name=warm_up.name, error=summary(error), then=then)
            cancellation.sleep(pause)

    def _try(self, warm_up: WarmUp) -> BaseException | None:
        """Run the warm-up once, on its own thread, which can be abandoned if a call ignores the timeout."""
        outcome: futures.Future[BaseException | None] = futures.Future()

        def work() -> None:
            with Scope(parent=self._warming):
                error = attempt(warm_up.function, timeout=warm_up.timeout)
            drop_connections()
            outcome.set_result(error)

        start_thread("warm-up-try", work)
        if not futures.wait([outcome], warm_up.timeout + UNWINDING).done:
            if not warm_up.required:
                return Cancelled(Reason.DEADLINE)
            self.not_ready = f"{warm_up.name} is stuck in a call that its timeout cannot stop."
            events.warm_up_stuck(name=warm_up.name)
        return outcome.result()

    def _start_services(self) -> None:
        with self._starting:
            self._warming.check()
            for runner in self.runners:
                runner.start()
            self.not_ready = None


def _share(share: float, by: float) -> float:
    now = time.monotonic()
    return now + (by - now) * share
