"""How much one process takes on: its request threads, and the places of requests that may wait for one."""

import threading
import time

from django.http import HttpResponse

from inbound import events, refusals
from inbound.server.pool import Pool
from seawall.config import config
from seawall.errors import Reason
from seawall.http.front import Head
from seawall.limits.semaphore import Semaphore
from seawall.limits.thread_budget import ThreadBudget
from seawall.processes.state import per_process

WARN_EVERY = 10


class Capacity:
    def __init__(self) -> None:
        self.settings = settings = config().server
        self.pool = Pool(settings.threads)
        self.budget = ThreadBudget(settings.threads)
        # A WSGI server brings its own threads. These say how many of them may be inside Django.
        self.turns = Semaphore(settings.threads, queue=settings.queue)
        self.uploads = threading.Semaphore(max(1, (settings.threads + settings.queue) * 3 // 4))
        self._places = Semaphore(settings.threads + settings.queue, queue=0)
        self._next_warning = 0.0

    def admit(self) -> None:
        """Take a place, for the upload, the queue and the view, or raise `Refusal`."""
        if not self._places.try_acquire():
            raise self.overloaded("every thread is busy and server.queue is full")

    def leave(self) -> None:
        self._places.release()

    def overloaded(self, cause: str) -> refusals.Refusal:
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARN_EVERY
            events.overloaded(cause=cause)
        return refusals.busy()

    def never_ran(self, head: Head, reason: Reason | None) -> HttpResponse:
        """The answer to a request that was cancelled while it waited for a thread."""
        if reason is Reason.ABANDONED:
            return refusals.cancelled(head.method, head.path, reason)
        # The view has not run, so this is no timeout: the request is safe to send again.
        return self.overloaded("requests wait for a thread until their deadline").report()

    def close(self) -> None:
        self.pool.close()


capacity = per_process(Capacity)
