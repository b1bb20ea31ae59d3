"""Hands one ASGI request to a request thread, which runs all of Django for it, and awaits the response."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from django.core import signals
from django.core.handlers.asgi import ASGIRequest
from django.urls import set_script_prefix

from inbound import events, refusals
from inbound.control import Control
from inbound.server.async_streams import AsyncIteration
from inbound.server.capacity import Capacity
from inbound.server.context import fresh_context
from inbound.server.deferred_responses import Pending
from inbound.server.disconnects import AsgiWatch
from inbound.server.handler import MAY_PARK, Handler, parks_until
from inbound.server.lanes import Ticket
from inbound.server.lazy_bodies import LazyBody
from inbound.server.messages import Message, Receive, answer_of, headers_of, raw_uri
from inbound.server.streams import File, Pipe, whole_or_stream
from inbound.server.uploads import Body
from seawall.cancellation import scopes, waiting
from seawall.cancellation.scopes import Watch
from seawall.errors import Cancelled, Reason
from seawall.http import deferred
from seawall.http.bodies import Broken, Stream
from seawall.http.front import FrontResponse, Head
from seawall.internals.asgiref import set_calling_loop
from seawall.internals.django import set_signal_sender
from seawall.lifecycle.requests import Request, in_progress

MAX_RUNS = 10  # A request may be parked: it waits without a thread, and then runs again.
STREAMS = ("response", "streams")  # Their name in the thread budget.

# A future means that the request is parked until the future is done.
Outcome = FrontResponse | Stream | Pending | Future[Any]


class Exchange:
    def __init__(
        self, handler: Handler, capacity: Capacity, asgi: Message, head: Head, body: Body | LazyBody
    ) -> None:
        self._handler = handler
        self._capacity = capacity
        self._asgi = asgi
        self._head = head
        self._body = body
        self._keeps_body = False
        self._loop = asyncio.get_running_loop()
        self._outer = copy_context()
        self._runs = 0
        self._control = Control(head.method, capacity.settings.deadline)
        self.scope = self._control.scope

    # On the event loop.

    async def respond(self, receive: Receive) -> FrontResponse | Stream | Pending:
        watch = AsgiWatch(receive, self._control.client_left)
        in_progress[self] = Request(self._head.method, self._head.path, self.scope)
        try:
            with self.scope:
                while isinstance(outcome := await self._run(), Future):
                    events.parked(method=self._head.method, path=self._head.path)
                    await waiting.await_(outcome)
        except Cancelled as error:
            return answer_of(refusals.cancelled(self._head.method, self._head.path, error.reason))
        except asyncio.CancelledError:  # The server has stopped waiting for its requests.
            self.scope.cancel(Reason.SHUTDOWN)
            raise
        finally:
            del in_progress[self]
            watch.stop()
        return outcome

    async def _run(self) -> Outcome:
        self._runs += 1
        self._outcome: asyncio.Future[Outcome] = self._loop.create_future()
        self._ticket = ticket = Ticket(self._capacity.lanes, self._head, self._control)
        if self._capacity.lanes.try_start(ticket):
            self._take_turn(True)
            return await self._outcome
        self._capacity.lanes.join(ticket, self._take_turn)
        try:
            with Watch(self._withdraw):
                return await self._outcome
        except asyncio.CancelledError:
            self._withdraw()
            raise

    def _settle(self, outcome: Outcome) -> None:
        if not self._outcome.done():
            self._outcome.set_result(outcome)
        elif isinstance(outcome, Stream):
            outcome.source.close()

    def _refuse(self, reason: Reason | None) -> None:
        self._settle(answer_of(self._capacity.never_ran(self._head, reason)))

    # On any thread.

    def _take_turn(self, starts: bool) -> None:
        if starts:
            end = partial(self._capacity.lanes.end, self._ticket)
            try:
                self._capacity.pool.submit(self._work, end)
                return
            except RuntimeError:  # The system has no more threads to give.
                end()
        self._never_run(None)

    def _withdraw(self) -> None:
        if self._capacity.lanes.withdraw(self._ticket):
            self._never_run(self.scope.reason)

    def _never_run(self, reason: Reason | None) -> None:
        self._body.close()
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            # The loop makes the answer, so that its log line has this request's id and not another's.
            self._loop.call_soon_threadsafe(self._refuse, reason, context=self._outer.copy())

    def _deliver(self, outcome: Outcome) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(self._settle, outcome)

    # On the request's thread.

    def _work(self) -> None:
        set_calling_loop(self._loop)  # Async views run on the server's loop, as under Django's own handler.
        try:
            outcome = fresh_context(self._ticket, self._capacity.budget, self._outer).run(self._serve)
        except refusals.Rejection as refusal:
            outcome = answer_of(refusal.report())
        except BaseException as error:  # Even SystemExit: the thread has other requests to serve.
            outcome = answer_of(refusals.failed(self._head.method, self._head.path, error))
        finally:
            if not self._keeps_body:
                self._body.close()
        if outcome is not None:
            self._deliver(outcome)

    def _serve(self) -> Outcome | None:
        """None if the response was a stream, which has been delivered already."""
        request = self._request()
        sender = type(self._handler)
        response: Any = None
        try:
            set_script_prefix(self._head.script_name)
            signals.request_started.send(sender=sender, scope=self._asgi)
            response = self._handler.get_response(request)
            set_signal_sender(response, sender)
            return parks_until(request, response) or self._unpack(response)
        finally:
            scopes.current.set(None)  # Cleaning up is never cancelled.
            if response is None:
                request.close()
                signals.request_finished.send(sender=sender)
            else:
                try:
                    response.close()
                except Exception as error:  # A receiver's failure must not undo a finished response.
                    events.failed(exc_info=error, method=self._head.method, path=self._head.path)

    def _request(self) -> ASGIRequest:
        request: ASGIRequest = self._handler.create_request(self._asgi, self._body.open())[0]  # type: ignore[attr-defined]
        request.META["RAW_URI"] = raw_uri(self._head, (self._asgi.get("raw_path") or b"").decode("latin-1"))
        request.META[deferred.SUPPORTED] = True
        request.META[deferred.BODY_UNREAD] = isinstance(self._body, LazyBody)
        if isinstance(self._body, LazyBody):
            self._body.attach(request)
        elif self._body.size:
            # A chunked body has no such header, and DRF and the multipart parser would take it for empty.
            request.META["CONTENT_LENGTH"] = str(self._body.size)
        elif self._control.safe and self._runs < MAX_RUNS:
            request.META[MAY_PARK] = True
        return request

    def _unpack(self, response: Any) -> Outcome | None:
        status, headers = response.status_code, headers_of(response)
        if work := deferred.behind(response):
            self._keeps_body = True
            return Pending(work, headers)
        if self._head.method == "HEAD":
            return FrontResponse(status, headers, b"")
        if not response.streaming:
            return whole_or_stream(status, headers, response.content)
        if getattr(response, "file_to_stream", None) is not None:
            return Stream(status, headers, File(response))
        if response.is_async:
            return Stream(status, headers, self._iterate(response))
        self._stream(response, headers)
        return None

    def _iterate(self, response: Any) -> AsyncIteration:
        capacity = self._capacity
        counted = capacity.waiting.try_acquire()
        if not counted and self._control.safe:  # The response to a write is never refused.
            raise capacity.too_many_waiting()
        self._control.set_deadline(None)  # Middleware may have made the stream.
        iteration = AsyncIteration(response, self._head, self.scope, capacity.stream_threads)
        iteration.closers += [self._body.close, capacity.waiting.release] if counted else [self._body.close]
        self._keeps_body = True
        iteration.start()
        return iteration

    def _stream(self, response: Any, headers: list[tuple[bytes, bytes]]) -> None:
        counted = self._capacity.budget.take(STREAMS)
        if not counted and self._control.safe:  # The response to a write is never refused.
            raise self._capacity.overloaded("streaming responses hold three quarters of the threads")
        self._control.set_deadline(None)  # Middleware may have made the stream.
        pipe = Pipe(self._loop, self.scope)
        in_progress[pipe] = Request(self._head.method, self._head.path, self.scope, self._head)
        self._deliver(Stream(response.status_code, headers, pipe))
        try:
            pipe.fill(response)
        except Cancelled as error:
            if error.reason is not Reason.ABANDONED:
                events.cancelled(method=self._head.method, path=self._head.path, reason=error.reason.value)
        except Broken:
            pass  # The iterator has reported why.
        except BaseException as error:
            events.failed(exc_info=error, method=self._head.method, path=self._head.path)
        finally:
            if counted:
                self._capacity.budget.give_back(STREAMS)
            pipe.end()
            del in_progress[pipe]
