"""Finds a request's page when `ATOMIC_REQUESTS` could not begin its transaction to call the view."""

from contextlib import ExitStack, suppress
from inspect import unwrap
from itertools import pairwise
from traceback import walk_tb
from typing import Any, NoReturn

from django.db import InterfaceError, OperationalError, connections
from django.db.transaction import Atomic
from django.http import HttpRequest, HttpResponseBase

from cache_app.output import view_errors
from cache_app.output.cached_request import OUTAGE, Outage
from cache_app.output.decorator import OutputCache
from seawall.http.routes import Route


def cached_page(request: HttpRequest, error: Exception) -> HttpResponseBase | None:
    """Calls the view for its access checks and its cache. Its handler fails with `error`, as does all SQL."""
    match = request.resolver_match
    if match is None or request.method not in ("GET", "HEAD") or not _came_before(match.func, error):
        return None
    layers = Route("", match.func).layers()
    if not any(isinstance(it, OutputCache) for it in layers.get("GET", layers.get("*", []))):
        return None

    def refuse(*_: Any) -> NoReturn:
        raise error  # The database may be back, but nothing may run outside the request's transaction.

    outage = vars(request)[OUTAGE] = Outage(error)
    response: HttpResponseBase | None = None
    with suppress(Exception), ExitStack() as stack:  # Django goes on to answer the first error.
        for database in connections.all():
            if database.settings_dict["ATOMIC_REQUESTS"]:
                stack.enter_context(database.execute_wrapper(refuse))
        response = match.func(request, *match.args, **match.kwargs)
    if response is None or not outage.has_page:
        return None
    view_errors.report(request, error)
    return response


def _came_before(view: Any, error: Exception) -> bool:
    """Whether it came from entering an `atomic` that decorates the whole view, as Django's handler does."""
    if not isinstance(error, OperationalError | InterfaceError):
        return False
    for caller, frame in pairwise(frame for frame, _ in walk_tb(error.__traceback__)):
        if frame.f_code is Atomic.__enter__.__code__:
            decorated = caller.f_locals.get("func")
            return callable(decorated) and unwrap(decorated, stop=lambda it: it is view) is view
    return False
