"""Runs a view whose stale page may take the place of an error, and tells its errors from its answers."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from typing import Any

from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.core.signals import got_request_exception
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponseBase
from django.http.multipartparser import MultiPartParserError

from cache_app.data.transactions import open_transactions
from seawall.cancellation import scopes, timers
from seawall.errors import Cancelled, Reason, Unavailable
from seawall.formatting import one_line
from seawall.http.layers import Proceed, ViewCall
from seawall.internals import ninja

# Django answers these with a 4xx.
ANSWERS = (Http404, PermissionDenied, BadRequest, SuspiciousOperation, MultiPartParserError)

Failure = BaseException | HttpResponseBase

_logger = logging.getLogger("django.request")


class ViewFailed(Exception):
    """All that the requests which waited for a view are told, since an error can be as personal as a page."""


def is_error(response: object) -> bool:
    if not isinstance(response, HttpResponseBase):
        return True  # Django makes a 500 of it.
    return response.status_code >= 500 or response.status_code == HTTPStatus.TOO_MANY_REQUESTS


class Attempt:
    """One run of a view. Make it under the request's own cancellation, and not in the loader."""

    def __init__(self, call: ViewCall, proceed: Proceed) -> None:
        self.failure: Failure | None = None
        self.has_raised = False
        self._call, self._proceed = call, proceed
        self._request_scope = scopes.current.get()

    def run(self) -> HttpResponseBase:
        """The view's answer, returned or raised. After an error, this raises `ViewFailed`."""
        try:
            response = self._response()
        except ANSWERS:
            raise
        except (Exception, Cancelled, BaseExceptionGroup) as error:
            if self._is_called_off():
                raise
            self.failure = error
        else:
            if not is_error(response) or self._is_called_off():
                return response
            self.failure = response
        raise ViewFailed

    def outcome(self) -> HttpResponseBase:
        """What the view returned or raised, for a request that has no stale page after all."""
        if isinstance(self.failure, BaseException):
            raise self.failure
        assert self.failure is not None
        return self.failure

    def _response(self) -> HttpResponseBase:
        try:
            with _savepoints() as roll_back, self._until_the_deadline():
                response = self._call.render(self._proceed())
                if is_error(response):
                    roll_back()
        except Exception as error:
            self.has_raised = True
            response = self._handled(error)
        if not isinstance(response, HttpResponseBase):
            raise ValueError(f"The view {self._call.name} returned a {type(response).__name__}.")
        return response

    def _handled(self, error: Exception) -> HttpResponseBase:
        """Only the exception handlers of DRF and ninja know which status they give an exception."""
        call = self._call
        if operation := ninja.operation(call.http_request):
            return call.render(operation.api.on_exception(call.http_request, error))
        if call.is_drf and call.view is not None:
            return call.render(call.view.handle_exception(error))
        raise error

    @property
    def _deadline(self) -> float:
        return math.inf if self._request_scope is None else self._request_scope.deadline

    def _is_called_off(self) -> bool:
        """Whether the view was stopped through no fault of its own, as when its client has left."""
        scope = scopes.current.get()
        is_stopped = scope is not None and scope.reason not in (None, Reason.DEADLINE)
        return is_stopped and time.monotonic() < self._deadline

    @contextmanager
    def _until_the_deadline(self) -> Iterator[None]:
        """A load goes on for as long as anybody wants it, so in steady traffic a hung view would not fail."""
        load = scopes.current.get()
        if load is None or load is self._request_scope or self._deadline == math.inf:
            yield
            return

        def stop() -> None:
            if time.monotonic() >= self._deadline:  # A write lifts the deadline.
                load.cancel(Reason.ABANDONED)  # A commit that overtakes it takes this reason back.

        timer = timers.call_at(self._deadline, stop)
        try:
            yield
        finally:
            timer.cancel()


@contextmanager
def _savepoints() -> Iterator[Callable[[], None]]:
    """A transaction around the view would take the stale page for a success, and commit half the work."""
    databases = open_transactions()

    def roll_back() -> None:
        for database in databases:
            database.set_rollback(True)

    with ExitStack() as stack:
        stack.callback(_close_broken, databases)
        for database in databases:
            stack.enter_context(transaction.atomic(database.alias))
        yield roll_back


def _close_broken(databases: list[Any]) -> None:
    """Otherwise Django connects again when the transaction ends, and raises if the database is still down."""
    for database in databases:
        if getattr(database.connection, "closed", False):
            database.close()


def report(request: HttpRequest, failure: Failure) -> None:
    """Tell the log and error trackers what Django would have told them, had the client got the error."""
    if vars(request).get("_seawall_reported") is failure:
        return
    vars(request)["_seawall_reported"] = failure
    level, unexpected = logging.ERROR, None
    if isinstance(failure, HttpResponseBase):
        what = f"status {failure.status_code}"
        level = logging.ERROR if failure.status_code >= 500 else logging.WARNING
    elif isinstance(failure, Exception) and not isinstance(failure, Unavailable):
        what, unexpected = type(failure).__name__, failure
        try:
            raise failure
        except Exception:  # Receivers read the exception that is being handled.
            got_request_exception.send(sender=None, request=request)
    else:
        what = type(failure).__name__ if isinstance(failure, Unavailable) else "a deadline"
    message = "Served the cached page of %s after %s"
    _logger.log(level, message, one_line(request.path), what, exc_info=unexpected, extra={"request": request})
