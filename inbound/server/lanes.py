"""Shares the request threads and the queue of a process among views. Each view waits in a lane of its own."""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from inbound.control import SAFE_METHODS, Control
from inbound.server.view_lookup import ViewLookup
from seawall.config.schema import ServerConfig
from seawall.http.front import Head
from seawall.limits import surges
from seawall.limits.adaptive import AdaptiveLimit
from seawall.limits.adaptive_semaphore import AdaptiveSemaphore
from seawall.limits.waiting_line import WaitingLine

# A view may take a thread while it has fewer than this many for each one that would stay free.
SHARE = 12
MAX_LANES = 10_000  # A site whose URLs are made at run time may have no end of views.


class Lane:
    """The requests to one view: either those with a safe method, or the others."""

    def __init__(self, view: object, on_lift: Callable[[], object]) -> None:
        self.view = view  # The lane is found by its id, which must not be used again.
        self.subject = surges.Subject("view", "")  # The first request that reaches the view names it.
        self.limit: AdaptiveLimit = AdaptiveLimit(
            lambda: surges.surges().begin(self.limit, self.subject), on_lift
        )
        self.line: WaitingLine[Ticket] = WaitingLine(self.limit.patience)
        self.running = 0
        self.has_explicit_limit = False
        self.for_misses: AdaptiveSemaphore | None = None  # A cached view's limit, which hits do not meet.


class Ticket:
    """One request's wait for a thread, and its use of it."""

    __slots__ = ("control", "head", "lane", "lanes", "on_turn", "since", "view_run", "waited")

    def __init__(self, lanes: "Lanes", head: Head, control: Control) -> None:
        self.lanes, self.head, self.control = lanes, head, control
        self.since, self.waited = time.monotonic(), 0.0
        self.lane: Lane | None = None  # It is looked up only when threads are scarce.
        self.on_turn: Callable[[bool], object] = bool  # It is told whether the request starts.
        self.view_run: Any = None  # A `ViewRun`, while the view runs.

    @property
    def has_left(self) -> bool:
        return self.control.left_at is not None


current: ContextVar[Ticket | None] = ContextVar("seawall_ticket", default=None)

_Turns = list[tuple[Ticket, bool]]


class Lanes:
    def __init__(self, settings: ServerConfig) -> None:
        self.lookup = ViewLookup()
        self.adapts = settings.adaptive_limits
        self._threads = settings.threads
        self._free = settings.threads
        self._slots = settings.threads + settings.queue
        self._lanes: dict[tuple[int, bool], Lane] = {}
        self._waiting: dict[Lane, None] = {}  # The lanes whose lines are not empty.
        self._unsorted: set[Ticket] = set()  # Those that run, and whose lanes do not count them yet.
        self._surges = surges.surges().in_force
        self._lock = threading.Lock()

    def of(self, view: object, is_safe: bool) -> Lane:
        if (lane := self._lanes.get(key := (id(view), is_safe))) is None:
            if len(self._lanes) >= MAX_LANES:
                self._lanes = {}
            lane = self._lanes.setdefault(key, Lane(view, self._wake))
        return lane

    def admit(self, head: Head) -> bool:
        """Take a slot, which covers the upload, the queue and the view. If none is free, make room."""
        with self._lock:
            if self._slots > 0:
                self._slots -= 1
                return True
            if not self._waiting:
                return False
            now, own = time.monotonic(), self._lane_of(head)
            lane = max(self._waiting, key=lambda each: len(each.line))
            if len(lane.line) <= len(own.line) + (own in self._waiting):
                if not own.line.is_newest_first(now):
                    return False
                lane = own
            self._slots -= 1  # It is overdrawn until the other request has been answered.
            displaced = lane.line.pop_for_room(now)
            if not lane.line:
                del self._waiting[lane]
        _announce([(displaced, False)])
        return True

    def give_back_slot(self) -> None:
        with self._lock:
            self._slots += 1

    def try_start(self, ticket: Ticket) -> bool:
        """Take a thread if there are so many that the view does not matter. Give it back with `end`."""
        with self._lock:
            if self._waiting or self._surges or not self._has_room(self._threads - self._free):
                return False
            self._free -= 1
            self._unsorted.add(ticket)
            return True

    def join(self, ticket: Ticket, on_turn: Callable[[bool], object]) -> None:
        """Wait for a thread. `on_turn` is called once, on any thread, unless `withdraw` comes first."""
        ticket.on_turn = on_turn
        with self._lock:
            while self._unsorted:
                running = self._unsorted.pop()
                running.lane = self._lane_of(running.head)
                running.lane.running += 1
            lane = ticket.lane = self._lane_of(ticket.head)
            lane.line.add(ticket)
            self._waiting[lane] = None
            turns = self._give_turns(ticket.since)
        _announce(turns)

    def withdraw(self, ticket: Ticket) -> bool:
        """Whether the ticket was still waiting, and so will get no turn."""
        with self._lock:
            if not ((lane := ticket.lane) and lane.line.remove(ticket)):
                return False
            if not lane.line:
                del self._waiting[lane]
        if (left_at := ticket.control.gave_up_at) is not None:
            lane.line.patience.gave_up(time.monotonic(), left_at - ticket.since)
        return True

    def end(self, ticket: Ticket) -> None:
        with self._lock:
            self._free += 1
            if ticket.lane:
                ticket.lane.running -= 1
            else:
                self._unsorted.remove(ticket)
            if not self._waiting:
                return
            turns = self._give_turns(time.monotonic())
        _announce(turns)

    def _wake(self) -> None:
        with self._lock:
            turns = self._give_turns(time.monotonic())
        _announce(turns)

    def _give_turns(self, now: float) -> _Turns:
        turns: _Turns = []
        for lane in list(self._waiting):
            if late := lane.line.pop_late(now):
                turns += [(ticket, False) for ticket in late]
                if not lane.line:
                    del self._waiting[lane]
        while self._free and (chosen := self._next_lane(now)):
            ticket = chosen.line.pop_next(now)
            if not chosen.line:
                del self._waiting[chosen]
            ticket.waited = max(0, now - ticket.since)
            chosen.running += 1
            self._free -= 1
            turns.append((ticket, True))
        return turns

    def _next_lane(self, now: float) -> Lane | None:
        """The one with the fewest threads, and among equals the one that has waited longest."""
        chosen = None
        for lane in self._waiting:
            if (permits := lane.limit.permits) and lane.running >= permits:
                lane.limit.held_back(now)
            elif self._has_room(lane.running) and (chosen is None or _rank(lane) < _rank(chosen)):
                chosen = lane
        return chosen

    def _has_room(self, running: int) -> bool:
        """The last thread is only for a view that has none."""
        return running < SHARE * (self._free - 1) or (self._free > 0 and not running)

    def _lane_of(self, head: Head) -> Lane:
        return self.of(self.lookup.view_of(head), head.method in SAFE_METHODS)


def _rank(lane: Lane) -> tuple[int, float]:
    return lane.running, lane.line.oldest.since


def _announce(turns: _Turns) -> None:
    for ticket, starts in turns:
        on_turn, ticket.on_turn = ticket.on_turn, bool  # Or the request would wait for the cycle collector.
        on_turn(starts)
