"""Django's synchronous middleware chain, as the ASGI and WSGI applications both run it."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial, wraps
from http import HTTPMethod
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.db import connections
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import ResolverMatch

from inbound import control, refusals
from inbound.server import idle_connections, lanes, libraries
from inbound.server.lazy_bodies import LAZY_BODY
from inbound.server.view_runs import ViewRun
from inbound.view_cancellation import run_view, stopped_by
from seawall import problems
from seawall.cancellation import scopes
from seawall.cancellation.interrupts import interruptible
from seawall.errors import Reason, Unavailable
from seawall.internals.django import GetResponse, HookedHandler, mark_logged, wrap_view_hooks
from seawall.limits.thread_budget import OverBudget
from seawall.sql import commits
from seawall.telemetry import traces

MAY_PARK = "seawall.may_park"  # A key of `request.META`.


class Handler(HookedHandler):
    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async)
        self.wrap_middleware(_around_middleware)
        wrap_view_hooks(self, _outside_view)
        idle_connections.install()
        if traces.enabled():
            self.wrap_middleware(_in_span)

    def around_view(self, get_response: GetResponse, request: HttpRequest) -> HttpResponseBase:
        # This runs inside the middleware, so the response for a cancelled view still passes through it.
        active = control.current.get()
        assert active is not None
        # Middleware gets a response from a stopped view, not an exception, so it would commit half the work.
        active.outer_transactions = [c for c in connections.all(initialized_only=True) if c.in_atomic_block]
        outcome = None
        try:
            outcome = run_view(active, partial(get_response, request))
        except BaseException:
            scopes.current.set(None)
            raise
        finally:
            if (ticket := lanes.current.get()) and (view_run := ticket.view_run):
                ticket.view_run = None
                view_run.end(outcome)
        if isinstance(outcome, Reason):
            return _stopped(request, outcome)
        if outcome.streaming:
            active.set_deadline(None)  # The deadline is for the response to start.
            if active.scope.reason is Reason.DEADLINE:
                active.scope.uncancel()
        else:
            scopes.current.set(None)  # What remains, such as saving the session, is not cut short.
        return outcome

    def resolve_request(self, request: HttpRequest) -> ResolverMatch:
        match = super().resolve_request(request)
        if ticket := lanes.current.get():
            ticket.view_run = ViewRun(request, match, ticket)
        return match

    def make_view_atomic(self, view: Any) -> Any:
        libraries.watch_imported()  # By now the URLs have been loaded, and with them the view's module.
        view = super().make_view_atomic(view)
        if not iscoroutinefunction(view):
            return view

        @wraps(view)
        async def stoppable(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
            if body := request.META.get(LAZY_BODY):  # On the event loop, the view could not wait for it.
                await sync_to_async(body.wait)()
            return await interruptible(view(request, *args, **kwargs))

        return stoppable

    def process_exception_by_middleware(self, exception: Exception, request: HttpRequest) -> HttpResponse:
        if stopped_by(control.current.get(), exception):
            raise exception  # It is no error, so it is kept from the middleware that reports errors.
        response = super().process_exception_by_middleware(exception, request)
        if response is None and isinstance(exception, Unavailable):
            return problems.answer(exception)
        return response


def parks_until(request: HttpRequest, response: HttpResponseBase) -> Future[Any] | None:
    """What to wait for, if running the request again would be better than sending this response."""
    error = problems.error_behind(response)
    if not (isinstance(error, OverBudget) and request.META.get(MAY_PARK)):
        return None
    active = control.current.get()
    return None if active and active.wrote else error.retry_when  # Another run would repeat the write.


def _outside_view(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Django runs some methods of middleware together with the view, but their writes are not the view's."""

    def run(*args: Any) -> Any:
        with commits.reporting_to(None):
            return hook(*args)

    run.__self__ = getattr(hook, "__self__", hook)  # type: ignore[attr-defined]  # Django's errors name it.
    return run


def _around_middleware(chain: GetResponse, request: HttpRequest) -> HttpResponseBase:
    try:
        response = chain(request)
    except BaseException as error:
        if (reason := stopped_by(control.current.get(), error)) is None:
            raise
        return _stopped(request, reason)
    if isinstance(response, HttpResponse) and parks_until(request, response):
        mark_logged(response)
    return response


def server_span(method: str, headers: Mapping[str, str]) -> AbstractContextManager[Any]:
    return traces.span(method, "SERVER", {"http.request.method": method}, parent=headers)


def _in_span(chain: GetResponse, request: HttpRequest) -> HttpResponseBase:
    method = str(request.method) if request.method in HTTPMethod.__members__ else "HTTP"
    with server_span(method, request.headers) as span:
        response = chain(request)
        if match := request.resolver_match:
            span.update_name(f"{method} /{match.route}")
            span.set_attribute("http.route", f"/{match.route}")
        span.set_attribute("http.response.status_code", response.status_code)
        if response.status_code >= 500:
            traces.fail(str(response.status_code))
        return response


def _stopped(request: HttpRequest, reason: Reason) -> HttpResponse:
    scopes.current.set(None)
    refusal: refusals.Rejection | None = request.META.get(refusals.REFUSAL)
    if refusal:
        response = refusal.report()
        mark_logged(response)
        return response
    active = control.current.get()
    wrote = active is not None and active.is_unsafe_to_repeat
    return refusals.cancelled(request.method or "", request.path, reason, wrote=wrote)
