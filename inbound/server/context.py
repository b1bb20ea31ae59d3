"""The context variables that a request starts with."""

import threading
from contextlib import suppress
from contextvars import Context

from django.core.cache import caches

from inbound import control
from inbound.server import idle_connections, lanes
from seawall.cancellation import scopes
from seawall.limits import effort, thread_budget
from seawall.telemetry import request_ids

_OF_ONE_THREAD = ("asgiref.local", "thread_sensitive_context")
_thread = threading.local()


def fresh_context(ticket: lanes.Ticket, budget: thread_budget.ThreadBudget, outer: Context) -> Context:
    """A context for this thread that holds nothing of any earlier request.

    It has what wrappers of the application, such as error trackers, have set in `outer`.
    """
    idle_connections.take_back()
    if not hasattr(_thread, "base"):
        # Django keeps cache backends in the context. Without these, each request would build its own,
        # and with them new connections.
        _thread.base = Context()
        for alias in caches:
            with suppress(Exception):  # A broken backend fails the requests that use it, not all.
                _thread.base.run(caches.__getitem__, alias)
    context: Context = _thread.base.copy()
    for variable, value in outer.items():
        if variable.name not in _OF_ONE_THREAD:
            context.run(variable.set, value)
    context.run(_set_own, ticket, budget)
    return context


def _set_own(ticket: lanes.Ticket, budget: thread_budget.ThreadBudget) -> None:
    active = ticket.control
    scopes.current.set(active.scope)
    control.current.set(active)
    request_ids.current.set(active.request_id)
    lanes.current.set(ticket)
    thread_budget.current.set(thread_budget.RequestThread(budget))
    effort.current.set(effort.Effort())
