"""Admission control: the request threads of a process, and the bounded queue in front of them."""

import threading
import time

from django.http import HttpResponse

from inbound import events, refusals
from inbound.refusals import Rejection
from inbound.server.async_streams import SyncThreads
from inbound.server.lanes import Lanes
from inbound.server.pool import Pool
from seawall.config import config
from seawall.errors import Reason
from seawall.http.front import Head
from seawall.limits.semaphore import Semaphore
from seawall.limits.thread_budget import OverBudget, ThreadBudget
from seawall.processes.state import per_process

WARN_EVERY = 10


class Capacity:
    def __init__(self) -> None:
        self.settings = settings = config().server
        self.pool = Pool()
        self.budget = ThreadBudget(settings.threads)
        self.lanes = Lanes(settings)
        self.uploads = threading.Semaphore(max(1, (settings.threads + settings.queue) * 3 // 4))
        self.waiting = Semaphore(settings.max_waiting, queue=0)  # The requests that hold no thread.
        self.stream_threads = SyncThreads(max(1, settings.threads // 4))
        self._next_warning = 0.0

    def admit(self, head: Head) -> None:
        """Take a slot that covers the upload, the queue and the view, or raise `Rejection`."""
        if not self.lanes.admit(head):
            raise self.overloaded("every thread is busy and server.queue is full")

    def leave(self) -> None:
        self.lanes.give_back_slot()

    def overloaded(self, cause: str) -> Rejection:
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARN_EVERY
            events.overloaded(cause=cause)
        return Rejection(
            OverBudget.status, OverBudget.code, OverBudget.public_message, OverBudget.retry_after
        )

    def too_many_waiting(self) -> Rejection:
        return self.overloaded("server.max_waiting requests are streaming or waiting for upstreams")

    def never_ran(self, head: Head, reason: Reason | None) -> HttpResponse:
        """The answer to a request that was cancelled while it waited for a thread, or else sent away."""
        if reason is None:
            return self.overloaded(
                "their view has no room for them, or none before their clients leave"
            ).report()
        if reason is Reason.ABANDONED:
            return refusals.cancelled(head.method, head.path, reason)
        # The view has not run, so this is no timeout: the request is safe to send again.
        return self.overloaded("requests wait for a thread until their deadline").report()

    def close(self) -> None:
        self.pool.close()


capacity = per_process(Capacity)
