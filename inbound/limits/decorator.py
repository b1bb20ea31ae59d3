"""`@concurrency_limit`."""

import math
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Literal

from django.http import HttpResponseBase

from inbound import control, events
from inbound.limits.cluster import ClusterSlot
from inbound.limits.local import partitions
from inbound.limits.streams import release_after
from inbound.server import lanes
from seawall import problems
from seawall.cancellation import waiting
from seawall.config.validation import validate
from seawall.config.values import Count, DurationLike, PositiveCount, Section, Timeout
from seawall.http.callers import caller_of, identity
from seawall.http.layers import Depth, Layer, Proceed, ViewCall, ViewT, view_class
from seawall.limits import thread_budget
from seawall.limits.patience import Patience
from seawall.redis import RedisDown

RETRY_AFTER = 1

Per = Literal["user"] | Callable[[Any], Hashable] | None
Held = list[Callable[[], None]]  # Release functions. An ExitStack costs several times more.


class LimitOptions(Section):
    permits: PositiveCount
    queue: Count
    max_wait: Timeout | None
    per: Per
    cluster: bool
    observe_only: bool
    name: str | None


class ConcurrencyLimit(Layer):
    depth = Depth.LIMIT
    decorator = "concurrency_limit"
    stacks = True

    def __init__(self, options: LimitOptions) -> None:
        self.options = options
        self.needs_user = options.per is not None
        self._name = options.name
        self._handler = ""
        self._patience = Patience()

    def __call__(self, view: ViewT) -> ViewT:
        # Processes share a limit by its name, so the name must be the same in all of them.
        if isinstance(view, partial) and hasattr(view, "__name__"):  # `method_decorator`, for each request.
            self._handler = f".{view.__name__}"
        elif self._name is None and view.__module__ != "django.utils.decorators":  # Django's stub.
            self._name = _name_of(view_class(view) or getattr(view, "func", view))
        return super().__call__(view)

    def run(self, call: ViewCall, proceed: Proceed) -> HttpResponseBase:
        name = self._name or call.name + self._handler
        key = (self.options.name or id(self), self.options.permits, self._partition(call))
        if key in (inside := call.inside):  # The request has the permit, and would wait for itself.
            return proceed()
        inside.add(key)
        active, ticket = control.current.get(), lanes.current.get()
        if ticket and ticket.view_run and not self.options.observe_only:
            ticket.view_run.lane.has_explicit_limit = True
        held: Held = []
        arrived, started = time.monotonic(), None
        try:
            if why := self._admit(name, key, held):
                events.limited(limit=name, why=why)
                detail = "Too many requests like this one are being served. Try again shortly."
                return problems.problem(429, "too_many_requests", detail, retry_after=RETRY_AFTER)
            started = time.monotonic()
            response = call.render(proceed())  # A template runs its queries as it is rendered.
            if getattr(response, "streaming", False):
                release_after(response, partial(_release, held))
                held = []
            return response
        finally:
            inside.remove(key)
            now = time.monotonic()
            if active and (left_at := active.gave_up_at):
                self._patience.gave_up(now, left_at - arrived)
            elif started:
                self._patience.finished(now, started - arrived, now - started)
            _release(held)

    def _admit(self, name: str, key: tuple[Hashable, ...], held: Held) -> str | None:
        """Waits for the request's turn. Returns why it gets none, if it does not."""
        options = self.options
        until = time.monotonic() + (options.max_wait or math.inf)
        if not options.observe_only and (thread := thread_budget.current.get()):
            if not thread.take(("limited view", name)):
                return "threads"
            held.append(partial(thread.give_back, ("limited view", name)))
        if options.cluster:
            limit_id = f"{name} {options.permits} {identity(key[-1])!r}"
            slot = ClusterSlot(limit_id, options.permits, options.queue)
            held.append(slot.leave)
            try:
                why = self._wait_for_permit(name, slot.ask(), lambda: slot.wait(until, self._patience))
                if why or options.observe_only:
                    return why
            except RedisDown:
                slot.count_as_running()  # The renewer registers it once Redis is back.
        # A cluster limit takes local permits too, so that their count is right if Redis goes down.
        local = partitions()
        permits = local.enter(key, options.permits, options.queue, self._patience)
        held.append(partial(local.leave, key))
        if permits.try_acquire():
            held.append(permits.release)
            return None
        if (ticket := permits.join()) is None:
            return self._wait_for_permit(name, None, bool)
        held.append(partial(permits.leave, ticket))
        left = None if until == math.inf else until - time.monotonic()
        return self._wait_for_permit(name, ticket.holds, lambda: waiting.wait(ticket, left) and ticket.holds)

    def _wait_for_permit(self, name: str, at_once: bool | None, wait: Callable[[], bool]) -> str | None:
        """`at_once` is None if the queue is full."""
        if at_once:
            return None
        if self.options.observe_only:
            events.would_limit(limit=name, fate="fail" if at_once is None else "wait")
            return None
        return "full" if at_once is None else None if wait() else "waited"

    def _partition(self, call: ViewCall) -> Hashable:
        per = self.options.per
        if per == "user":
            return caller_of(call) or call.request.META.get("REMOTE_ADDR")
        return per(call.request) if callable(per) else None


def _release(held: Held) -> None:
    if held:
        try:
            held.pop()()
        finally:
            _release(held)


def _name_of(view: Any) -> str:
    name = getattr(view, "__qualname__", type(view).__name__)
    # Every class that DRF's @api_view makes has this one qualified name.
    return f"{view.__module__}.{view.__name__ if name == 'WrappedAPIView' else name}"


def concurrency_limit(
    permits: int,
    queue: int = 0,
    *,
    max_wait: DurationLike | None = None,
    per: Per = None,
    cluster: bool = False,
    observe_only: bool = False,
    name: str | None = None,
) -> Callable[[ViewT], ViewT]:
    """Let `permits` requests run and `queue` more wait. The rest get 429 at once."""
    options = {"permits": permits, "queue": queue, "max_wait": max_wait, "per": per}
    options |= {"cluster": cluster, "observe_only": observe_only, "name": name}
    return ConcurrencyLimit(validate(LimitOptions, options, source="the options of @concurrency_limit"))
