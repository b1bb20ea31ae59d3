"""A limit on how many run at once, with a bounded queue."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future

from seawall.cancellation.io_modes import SYNC, IOMode
from seawall.limits.patience import Patience
from seawall.limits.waiting_line import WaitingLine


class Ticket(Future[bool]):
    """It is done once it holds a permit (True), or has been sent away (False)."""

    has_left = False  # A waiter whose caller leaves is cancelled.

    def __init__(self) -> None:
        super().__init__()
        self.since = time.monotonic()
        self.holds = False  # This is set under the semaphore's lock, a moment before the result.


class Semaphore:
    """The queue is served in order, unless its owner tells `patience` of callers who gave up."""

    def __init__(self, permits: int, queue: int, patience: Patience | None = None) -> None:
        self.permits = permits
        self.queue = queue
        self.running = 0
        self._line: WaitingLine[Ticket] = WaitingLine(patience or Patience())
        self._lock = threading.Lock()

    @property
    def waiting(self) -> int:
        return len(self._line)

    def try_acquire(self) -> bool:
        with self._lock:
            if self.running >= self.permits:
                return False
            self.running += 1
            return True

    def join(self) -> Ticket | None:
        """None if the queue is full. Whatever happens next, hand a ticket to `leave`."""
        ticket, line = Ticket(), self._line
        with self._lock:
            settled = line.pop_late(ticket.since)
            has_room = self.running < self.permits or len(line) < self.queue
            if not has_room and (has_room := line.is_newest_first(ticket.since)):
                settled.append(line.pop_for_room(ticket.since))
            if has_room:
                line.add(ticket)
                settled += self._grant()
        _settle(settled)
        return ticket if has_room else None

    def leave(self, ticket: Ticket) -> None:
        """Give up the ticket's place in the queue, or its permit."""
        with self._lock:
            self._line.remove(ticket)
        if ticket.holds:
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
        return ticket.holds

    def release(self) -> None:
        with self._lock:
            self.running -= 1
            settled = self._grant() if self._line else ()  # Under the same lock, so that nobody can jump in.
        _settle(settled)

    def resize(self, permits: int) -> None:
        with self._lock:
            self.permits = permits
            settled = self._grant()
        _settle(settled)

    def _grant(self) -> list[Ticket]:
        """Give out the free permits. Returns the tickets that have left the queue, with one or without."""
        now = time.monotonic()
        settled = self._line.pop_late(now)
        while self._line and self.running < self.permits:
            settled.append(self._line.pop_next(now))
            settled[-1].holds = True
            self.running += 1
        return settled


def _settle(tickets: Iterable[Ticket]) -> None:
    for ticket in tickets:
        ticket.set_result(ticket.holds)
