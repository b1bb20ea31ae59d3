"""Tells a view's lane how each run of the view went, so that the lane can order and limit its requests."""

import time
from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.urls import ResolverMatch

from inbound import events
from inbound.server.lanes import Ticket
from seawall.cancellation import scopes
from seawall.cancellation.io_modes import SYNC
from seawall.http.layers import AROUND_MISS, Proceed
from seawall.http.routes import Route
from seawall.limits import effort, surges
from seawall.limits.adaptive_semaphore import AdaptiveSemaphore
from seawall.limits.thread_budget import OverBudget

WAITING_MISSES = 4  # Each holds a thread, and one that is refused may get a stale page instead.


class ViewRun:
    __slots__ = ("_cpu", "_run", "_ticket", "lane")

    def __init__(self, request: HttpRequest, match: ResolverMatch, ticket: Ticket) -> None:
        self.lane = lane = ticket.lanes.of(match.func, ticket.control.safe)
        if not lane.subject.name or "urlconf" in vars(request):
            ticket.lanes.lookup.note(request)
            methods = "" if ticket.control.safe else ", writes"
            name = f"{Route('', match.func).name} (/{match.route.removeprefix('^')}{methods})"
            lane.subject = surges.Subject("view", lane.subject.name or name)
        self._ticket, self._run = ticket, lane.limit.start(time.monotonic())
        # This is a system call, and a run that starts alone is no sign of overload.
        self._cpu = time.thread_time() if self._run.running > 1 else None
        vars(request)[AROUND_MISS] = self._limit_miss

    def end(self, response: object) -> None:
        now, lane, run, ticket = time.monotonic(), self.lane, self._run, self._ticket
        left_at, ran = ticket.control.gave_up_at, now - run.started
        is_finished = left_at is None and _is_success(response)
        if queued_in := ticket.lane:
            if is_finished:
                queued_in.line.patience.finished(now, ticket.waited, ran)
            elif left_at is not None and (ticket.waited or lane.limit.permits):
                queued_in.line.patience.gave_up(now, left_at - ticket.since)
        # The view's decorators set the first two, so its first run learns of them only now.
        if lane.has_explicit_limit or lane.for_misses or not ticket.lanes.adapts:
            lane.limit.dropped(run, now)
        elif is_finished or (_is_success(response) and not ticket.control.safe and lane.limit.governs(run)):
            # A write may outlast its client at any load. Its true length then lets the limit grow and go.
            lane.limit.finished(run, now)
        elif left_at is None:
            lane.limit.dropped(run, now)
        elif lane.limit.abandoned(run, now, left_at, effort.activity(ran, self._cpu, lane.limit.running)):
            surges.wasted(**lane.subject._asdict(), seconds=ran)

    def _limit_miss(self, compute: Proceed) -> HttpResponseBase:
        lane = self.lane
        if lane.has_explicit_limit or not self._ticket.lanes.adapts:
            return compute()
        permits = lane.for_misses = lane.for_misses or AdaptiveSemaphore(lane.subject, WAITING_MISSES)
        if not (turn := permits.enter_freely() or SYNC.run(permits.enter(SYNC))):
            events.limited(limit=lane.subject.name, why="overloaded")
            raise OverBudget("The view is past its capacity, and this request would have come too late.")
        cpu, scope, response = time.thread_time(), scopes.current.get(), None
        try:
            response = compute()
            return response
        finally:
            # The load's own scope counts, because other requests may wait for this page.
            if lane.has_explicit_limit:
                permits.dropped(turn)
            elif scope and (left_at := scope.gave_up_at) is not None:
                ran = time.monotonic() - turn.run.started
                permits.abandoned(turn, left_at, effort.activity(ran, cpu, permits.limit.running))
            elif _is_success(response):
                permits.finished(turn)
            else:
                permits.dropped(turn)


def _is_success(response: Any) -> bool:
    """An error may come without the view's usual work, and so says nothing about how long that takes."""
    return isinstance(response, HttpResponseBase) and response.status_code < 400
