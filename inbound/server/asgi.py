"""The ASGI application."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial

from django.conf import settings
from django.core.handlers.asgi import ASGIHandler, ASGIRequest
from django.utils.module_loading import import_string

from inbound.refusals import Rejection, cancelled
from inbound.server import deferred_responses
from inbound.server.capacity import Capacity, capacity
from inbound.server.deferred_responses import Pending, StoredUpload
from inbound.server.downloads import send_stream
from inbound.server.exchange import Exchange
from inbound.server.handler import Handler
from inbound.server.lazy_bodies import LazyBody
from inbound.server.messages import Message, Receive, Send, answer_of, asgi_head, request_from, response_from
from inbound.server.request_counts import RequestTracker
from inbound.server.streams import Pipe
from inbound.server.transfers import until_shutdown
from inbound.server.uploads import Body, Upload, receive_body
from seawall.cancellation import waiting
from seawall.cancellation.scopes import Scope
from seawall.errors import Cancelled
from seawall.http import deferred, front
from seawall.http.bodies import Source, Stream
from seawall.http.deferred import Deferred
from seawall.http.front import FrontResponse, Head
from seawall.internals.django import is_stock_asgi_handler
from seawall.lifecycle import lifespan

Application = Callable[[Message, Receive, Send], Awaitable[None]]


class _Handler(Handler, ASGIHandler):
    """Error trackers patch `__call__` and `create_request` of Django's class, so requests go through both."""

    request_class = staticmethod(partial(request_from, ASGIRequest))  # type: ignore[assignment]

    def __init__(self, serve: Application) -> None:
        self.handle = serve  # type: ignore[method-assign, assignment]
        self.load_middleware()
        # Such middleware runs on the event loop, where it could not wait for a lazy body.
        self.has_async_middleware = not all(
            getattr(import_string(name), "sync_capable", True) for name in settings.MIDDLEWARE
        )


class AsgiApplication:
    def __init__(self, *, with_lifecycle: bool = False, websocket: Application | None = None) -> None:
        self._with_lifecycle = with_lifecycle
        self._websocket = websocket or _decline
        self._script_name = settings.FORCE_SCRIPT_NAME
        self._handler = _Handler(self._serve)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await lifespan.answer(receive, send, clean_up=capacity.reset)
        elif scope["type"] != "http":
            await self._websocket(scope, receive, send)
        elif is_stock_asgi_handler():  # Then Django's own `__call__` would only cost time.
            await self._serve(scope, receive, send)
        else:
            await self._handler(scope, receive, send)  # type: ignore[arg-type]

    async def _serve(self, scope: Message, receive: Receive, send: Send) -> None:
        if self._with_lifecycle:
            send = lifespan.begin_request(send)
        head = asgi_head(scope, self._script_name)
        answer = front.respond(head)
        if answer is None:
            with RequestTracker(head) as tracker, ExitStack() as held:
                answer = await _Request(self._handler, scope, head, receive, held).serve(tracker, send)
            if answer is None:
                return
        elif not isinstance(answer, FrontResponse):
            answer = await _await_answer(head, answer)
        await send({"type": "http.response.start", "status": answer.status, "headers": answer.headers})
        await send({"type": "http.response.body", "body": b"" if head.method == "HEAD" else answer.body})


class _Request:
    """One request that the front could not answer at once. `held` has what it keeps until its end."""

    def __init__(
        self, handler: _Handler, scope: Message, head: Head, receive: Receive, held: ExitStack
    ) -> None:
        self._handler = handler
        self._scope = scope
        self._head = head
        self._receive = receive
        self._held = held
        self._limits: Capacity = capacity()
        self._stored: Body | None = None

    async def serve(self, tracker: RequestTracker, send: Send) -> FrontResponse | None:
        """None if there is nothing left to send."""
        head = self._head
        try:
            version, timeout = self._scope.get("http_version", ""), self._limits.settings.client_timeout
            self._upload = Upload(head, version, self._receive, timeout)
            claim = deferred.claim(head)
            outcome = Pending(claim, []) if isinstance(claim, Deferred) else await self._in_django(not claim)
            if isinstance(outcome, Pending):
                outcome = await self._finish(outcome)
        except Rejection as refusal:
            outcome = answer_of(refusal.report())
        except Cancelled as error:
            outcome = answer_of(cancelled(head.method, head.path, error.reason))
        tracker.answered(outcome.status, outcome.headers)
        if isinstance(outcome, FrontResponse):
            return outcome
        await send_stream(head, outcome, self._upload.receive_past, send, timeout)
        return None

    async def _in_django(self, with_body: bool) -> FrontResponse | Stream | Pending:
        limits, head = self._limits, self._head
        limits.admit(head)
        with ExitStack() as slot:
            slot.callback(limits.leave)
            body: Body | LazyBody
            if with_body or self._handler.has_async_middleware or not self._upload.is_expected:
                body = self._stored = await receive_body(head, self._upload, limits)
            else:
                body = LazyBody(head, self._upload, limits)
            exchange = Exchange(self._handler, limits, self._scope, head, body)
            outcome = await exchange.respond(self._upload.receive_after)
            if isinstance(outcome, Pending) and isinstance(body, LazyBody):
                self._stored = await body.hand_over()
            if isinstance(outcome, Stream) and isinstance(outcome.source, Pipe):
                self._held.push(slot.pop_all())  # The stream still uses its request thread.
        return outcome

    async def _finish(self, pending: Pending) -> FrontResponse | Stream:
        limits = self._limits
        body: Source = self._upload if self._stored is None else StoredUpload(self._stored)
        self._held.callback(body.close)
        if not limits.waiting.try_acquire():
            raise limits.too_many_waiting()
        self._held.callback(limits.waiting.release)
        if self._upload.may_be_lost:  # Find out before an upstream is sent the request's head.
            await until_shutdown(self._head, self._upload.wait_for_part())
        return await deferred_responses.finish(pending, self._head, body, self._upload, limits)


async def _await_answer(head: Head, future: Future[FrontResponse]) -> FrontResponse:
    if not future.done():
        with Scope():  # A pipelined request starts with a copy of the previous request's context.
            await waiting.await_(future, capacity().settings.deadline)
    return response_from(head, future)


async def _decline(scope: Message, receive: Receive, send: Send) -> None:
    """Django has no WebSockets. Closing before the handshake makes the server answer 403."""
    await send({"type": "websocket.close"})
