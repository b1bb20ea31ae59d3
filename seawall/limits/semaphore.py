"""A limit on how many run at once, with a bounded queue that is served in order."""

import threading
from concurrent.futures import Future
from typing import TypeAlias

from seawall.cancellation.io_modes import SYNC, IOMode

Ticket: TypeAlias = Future[None]


class Semaphore:
    def __init__(self, permits: int, queue: int) -> None:
        self.permits = permits
        self.queue = queue
        self.running = 0
        self._waiting: dict[Ticket, None] = {}  # An ordered set.
        self._lock = threading.Lock()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def try_acquire(self) -> bool:
        with self._lock:
            if self.running >= self.permits:
                return False
            self.running += 1
            return True

    def join(self) -> Ticket | None:
        """A ticket that is done once it holds a permit, or None if the queue is full.

        Whatever happens next, hand the ticket to `leave`.
        """
        ticket: Ticket = Future()
        with self._lock:
            if self.running < self.permits:
                self.running += 1
                ticket.set_result(None)
            elif len(self._waiting) < self.queue:
                self._waiting[ticket] = None
            else:
                return None
        return ticket

    def leave(self, ticket: Ticket) -> None:
        """Give up the ticket's place in the queue, or its permit."""
        with self._lock:
            if ticket in self._waiting:
                del self._waiting[ticket]
                return
        self.release()

    def acquire(self) -> bool:
        """Take a permit, queueing if there is room. A cancelled waiter gives up its place."""
        return self.try_acquire() or SYNC.run(self.acquire_in(SYNC))

    async def acquire_in(self, io: IOMode) -> bool:
        if (ticket := self.join()) is None:
            return False
        try:
            await io.wait(ticket)
        except BaseException:
            self.leave(ticket)
            raise
        return True

    def release(self) -> None:
        with self._lock:
            if not self._waiting:
                self.running -= 1
                return
            ticket = next(iter(self._waiting))  # The permit passes straight on, so nobody can jump in.
            del self._waiting[ticket]
        ticket.set_result(None)
