"""`@deadline` and `@cancel_on_disconnect`."""

from collections.abc import Callable
from typing import Any, overload

from django.http import HttpResponseBase

from inbound import control, refusals
from inbound.view_cancellation import run_view
from seawall.cancellation import scopes
from seawall.config.values import DurationLike, seconds
from seawall.errors import Reason
from seawall.http.layers import Depth, Layer, Proceed, ViewCall, ViewT


class Deadline(Layer):
    depth = Depth.DEADLINE
    decorator = "deadline"
    needs_user = False

    def __init__(self, limit: float | None) -> None:
        self.limit = limit

    def run(self, call: ViewCall, proceed: Proceed) -> HttpResponseBase:
        if (active := control.current.get()) is not None:
            active.set_deadline(self.limit)
            return proceed()
        # Under Django's own handler, this layer must send the 504 and limit lazy rendering itself.
        own = control.Control(call.request.method, None, parent=scopes.current.get())
        own.set_deadline(self.limit)
        with own.scope:
            outcome = run_view(own, lambda: call.render(proceed()))
        if not isinstance(outcome, Reason):
            return outcome
        from rest_framework.views import set_rollback  # It cannot be imported before the apps are loaded.

        set_rollback()  # ATOMIC_REQUESTS would take a response for success, and commit half the work.
        request = call.request
        return refusals.cancelled(request.method, request.path, outcome, wrote=own.is_unsafe_to_repeat)


class CancelOnDisconnect(Layer):
    depth = Depth.DISCONNECT
    decorator = "cancel_on_disconnect"
    needs_user = False

    def __init__(self, minds: bool) -> None:
        self.minds = minds

    def run(self, call: ViewCall, proceed: Proceed) -> HttpResponseBase:
        if (active := control.current.get()) is not None:
            active.cancel_on_disconnect(self.minds)
        return proceed()


def deadline(limit: DurationLike | None) -> Callable[[ViewT], ViewT]:
    """Stop the view and answer 504 after `limit`, in place of `server.deadline`. None for no deadline."""
    if callable(limit):
        raise TypeError("@deadline needs its limit: @deadline(15).")
    if limit is not None and not seconds(limit):
        raise ValueError("A deadline of zero would stop every request. For none, write @deadline(None).")
    return Deadline(None if limit is None else seconds(limit))


@overload
def cancel_on_disconnect(minds: bool = True, /) -> Callable[[ViewT], ViewT]: ...
@overload
def cancel_on_disconnect(view: ViewT, /) -> ViewT: ...
def cancel_on_disconnect(minds: Any = True, /) -> Any:
    """Whether the view is stopped if its client leaves before it writes. The default is for safe methods."""
    return CancelOnDisconnect(True)(minds) if callable(minds) else CancelOnDisconnect(bool(minds))
