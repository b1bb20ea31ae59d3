"""The context variables that a request starts with."""

import threading
from contextlib import suppress
from contextvars import Context

from django.core.cache import caches

from inbound import control
from seawall.cancellation import scopes
from seawall.limits import thread_budget
from seawall.telemetry import request_ids

_thread = threading.local()


def fresh_context(active: control.Control, budget: thread_budget.ThreadBudget) -> Context:
    """A context for this thread that holds nothing of any earlier request."""
    if not hasattr(_thread, "base"):
        # Django keeps cache backends in the context. Without these, each request would build its own,
        # and with them new connections.
        _thread.base = Context()
        for alias in caches:
            with suppress(Exception):  # A broken backend fails the requests that use it, not all.
                _thread.base.run(caches.__getitem__, alias)
    context: Context = _thread.base.copy()
    context.run(scopes.current.set, active.scope)
    context.run(control.current.set, active)
    context.run(request_ids.current.set, active.request_id)
    context.run(thread_budget.current.set, thread_budget.RequestThread(budget))
    return context
