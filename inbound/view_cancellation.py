"""Runs a view under its request's cancellation, and reports the reason if the view was stopped."""

from collections.abc import Callable

from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpResponseBase

from inbound.control import Control
from seawall.errors import Cancelled, Reason
from seawall.sql import commits

# These exceptions stand for 4xx responses, which remain correct after a cancellation.
_ANSWERS = (BadRequest, Http404, PermissionDenied, SuspiciousOperation)


def run_view(control: Control, view: Callable[[], HttpResponseBase]) -> HttpResponseBase | Reason:
    """The response, or why there is none. Only the view's own writes count: not those of middleware."""
    try:
        with commits.reporting_to(control):
            response = view()
    except BaseException as error:
        if (reason := stopped_by(control, error)) is None:
            raise
        return reason
    reason = control.scope.reason
    # A view that caught the interruption and returned a 5xx counts as stopped. A view that overran its
    # deadline but produced a good response may still send it.
    if reason is Reason.ABANDONED or (reason and getattr(response, "status_code", 0) >= 500):
        return reason
    return response


def stopped_by(control: Control | None, error: BaseException) -> Reason | None:
    """Why the request was cancelled, if it was. An interrupted library may raise any exception."""
    if control is not None and control.scope.reason and not isinstance(error, _ANSWERS):
        return control.scope.reason
    if isinstance(error, BaseExceptionGroup):  # From an async view's task group.
        return next(filter(None, (stopped_by(None, inner) for inner in error.exceptions)), None)
    return error.reason if isinstance(error, Cancelled) else None
