"""The WSGI application. It runs on the server's own threads."""

import errno
import io
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextvars import Context, copy_context
from functools import partial
from http.client import responses
from typing import Any

from django.core.handlers.wsgi import WSGIHandler, WSGIRequest
from django.http import HttpRequest, HttpResponseBase

from inbound import refusals
from inbound.control import Control
from inbound.server.capacity import Capacity, capacity
from inbound.server.context import fresh_context
from inbound.server.disconnects import socket_watch
from inbound.server.handler import Handler
from inbound.server.lanes import Ticket
from inbound.server.messages import (
    Environ,
    answer_of,
    declared_length,
    raw_uri,
    request_from,
    response_from,
    wsgi_head,
)
from inbound.server.request_counts import RequestTracker
from inbound.server.streams import CHUNK
from inbound.server.uploads import Body, announces_body
from seawall.cancellation import scopes, waiting
from seawall.errors import Cancelled
from seawall.http import front
from seawall.http.bodies import Broken
from seawall.http.front import FrontResponse, Head
from seawall.internals.django import resource_closers
from seawall.lifecycle import gunicorn
from seawall.lifecycle.requests import Request, in_progress

StartResponse = Callable[..., Any]

BODY = "seawall.body"  # A key of `request.META`.


class _Handler(Handler, WSGIHandler):
    request_class = staticmethod(partial(request_from, WSGIRequest))  # type: ignore[assignment]

    def get_response(self, request: HttpRequest) -> HttpResponseBase:
        response = super().get_response(request)
        if body := request.META.get(BODY):
            resource_closers(response).append(body.close)
        return response


class WsgiApplication:
    def __init__(self, *, with_lifecycle: bool = False) -> None:
        self._handler = _Handler()
        self._with_lifecycle = with_lifecycle
        if with_lifecycle:
            gunicorn.application_loaded()

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if self._with_lifecycle:
            gunicorn.begin_request()
        head = wsgi_head(environ)
        answer = front.respond(head)
        if answer is None:
            with RequestTracker(head) as tracker:
                start_response = tracker.around(start_response)
                try:
                    answer = self._admit(head, environ, start_response)
                except refusals.Rejection as refusal:
                    answer = answer_of(refusal.report())
            if not isinstance(answer, FrontResponse):
                if head.method != "HEAD":
                    return answer  # type: ignore[no-any-return]
                answer.close()  # gunicorn before 27 would send the body.
                return []
        elif not isinstance(answer, FrontResponse):
            futures.wait([answer], capacity().settings.deadline)
            answer = response_from(head, answer)
        start_response(
            f"{answer.status} {responses.get(answer.status, 'Unknown')}",
            [(name.decode("latin-1"), value.decode("latin-1")) for name, value in answer.headers],
        )
        return [] if head.method == "HEAD" else [answer.body]

    def _admit(self, head: Head, environ: Environ, start_response: StartResponse) -> Any:
        """Threads that the server has beyond `server.threads` and `server.queue` stay free for probes."""
        limits = capacity()
        limits.admit(head)
        try:
            if announces_body(head, limits.settings.max_body):
                if length := declared_length(head):
                    environ["wsgi.input"] = io.BufferedReader(_CheckedInput(environ, length))
                else:
                    _measure_chunked_body(environ, limits.settings.max_body)
            environ["RAW_URI"] = raw_uri(head, environ.get("RAW_URI") or environ.get("REQUEST_URI"))
            return self._serve(head, limits, environ, start_response)
        finally:
            limits.leave()

    def _serve(self, head: Head, limits: Capacity, environ: Environ, start_response: StartResponse) -> Any:
        active = Control(head.method, limits.settings.deadline)
        ticket = Ticket(limits.lanes, head, active)
        context = fresh_context(ticket, limits.budget, copy_context())
        in_progress[active] = Request(head.method, head.path, active.scope)
        stop_watching = partial(_stop_watching, active)
        if (client := environ.get("gunicorn.socket")) is not None:
            socket_watch().add(active.client_left, client)
        response = None
        try:
            if not (limits.lanes.try_start(ticket) or context.run(_wait_for_turn, ticket)):
                return answer_of(limits.never_ran(head, None))
            try:
                response = context.run(self._handler, environ, start_response)
            finally:
                limits.lanes.end(ticket)
        except Cancelled as error:
            return answer_of(limits.never_ran(head, error.reason))
        finally:
            if not isinstance(response, HttpResponseBase):
                stop_watching()
        active.start_streaming()  # Middleware may have made a stream.
        if isinstance(response, HttpResponseBase):
            return _InContext(response, context, stop_watching)
        return response  # The server must recognise its own file wrapper to use sendfile.


def _wait_for_turn(ticket: Ticket) -> bool:
    """The server brings its own threads, and the lanes say which of them may be inside Django."""
    lanes = ticket.lanes
    turn: futures.Future[bool] = futures.Future()
    lanes.join(ticket, turn.set_result)
    try:
        waiting.wait(turn)
    except BaseException:
        if not lanes.withdraw(ticket) and turn.result():
            lanes.end(ticket)
        raise
    return turn.result()


def _stop_watching(active: Control) -> None:
    socket_watch().remove(active.client_left)
    in_progress.pop(active, None)


class _InContext:
    """Produces and closes a response in its request's context, which the server knows nothing of."""

    def __init__(self, response: Any, context: Context, stop_watching: Callable[[], None]) -> None:
        self._stop_watching = stop_watching
        self._response = response
        self._context = context

    def __iter__(self) -> Iterator[bytes]:
        parts = self._context.run(iter, self._response)
        try:
            while (part := self._context.run(next, parts, None)) is not None:
                yield part
        except (Cancelled, Broken) as error:
            # The server takes this for a client that has gone: it closes the connection, and logs no error.
            raise BrokenPipeError(errno.EPIPE, f"The response was stopped: {error!r}") from None

    def close(self) -> None:
        self._stop_watching()
        self._context.run(scopes.current.set, None)  # Cleaning up is never cancelled.
        self._context.run(self._response.close)


class _CheckedInput(io.RawIOBase):
    """Stops the request if its body ends early. A WSGI server would just return fewer bytes."""

    def __init__(self, environ: Environ, length: int) -> None:
        self._environ, self._input, self._missing = environ, environ["wsgi.input"], length

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (size := min(len(buffer), self._missing, CHUNK)):
            return 0
        try:
            part = self._input.read(size)
        except OSError:
            part = b""
        if not part:
            raise refusals.incomplete_body().stop(self._environ)
        buffer[: len(part)] = part
        self._missing -= len(part)
        return len(part)


def _measure_chunked_body(environ: Environ, limit: int) -> None:
    """Django would take a body without a Content-Length for an empty one."""
    if not environ.get("wsgi.input_terminated"):
        raise refusals.Rejection(411, "length_required", "Send the body with a Content-Length header.")
    body = Body(limit)
    try:
        while chunk := environ["wsgi.input"].read(CHUNK):
            body.add(chunk)
    except (OSError, refusals.Rejection) as error:
        body.close()
        raise error if isinstance(error, refusals.Rejection) else refusals.incomplete_body() from None
    environ.update({BODY: body, "wsgi.input": body.open(), "CONTENT_LENGTH": str(body.size)})
