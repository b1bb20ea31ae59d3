"""The ASGI application."""

from concurrent.futures import Future

from django.conf import settings
from django.core.exceptions import RequestAborted

from inbound.refusals import Refusal, cancelled
from inbound.server.accounting import RequestTracker
from inbound.server.capacity import capacity
from inbound.server.downloads import send_stream
from inbound.server.exchange import Exchange
from inbound.server.handler import Handler
from inbound.server.messages import Message, Receive, Send, answer_of, asgi_head, response_from
from inbound.server.streams import Pipe, Stream
from inbound.server.uploads import receive_body
from seawall.cancellation import waiting
from seawall.cancellation.scopes import Scope
from seawall.errors import Cancelled
from seawall.http import front
from seawall.http.front import FrontResponse, Head
from seawall.lifecycle import lifespan


class AsgiApplication:
    def __init__(self, *, with_lifecycle: bool = False) -> None:
        self._with_lifecycle = with_lifecycle
        self._script_name = settings.FORCE_SCRIPT_NAME
        self._handler = Handler()
        self._handler.load_middleware()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            is_lifespan = scope["type"] == "lifespan"
            await (lifespan.answer(receive, send, clean_up=capacity.reset) if is_lifespan else _decline(send))
            return
        if self._with_lifecycle:
            send = lifespan.begin_request(send)
        head = asgi_head(scope, self._script_name)
        answer = front.respond(head)
        if answer is None:
            with RequestTracker(head) as tracker:
                answer = await self._through_django(scope, head, tracker, receive, send)
            if answer is None:
                return
        elif not isinstance(answer, FrontResponse):
            answer = await _await_answer(head, answer)
        await send({"type": "http.response.start", "status": answer.status, "headers": answer.headers})
        await send({"type": "http.response.body", "body": b"" if head.method == "HEAD" else answer.body})

    async def _through_django(
        self, scope: Message, head: Head, tracker: RequestTracker, receive: Receive, send: Send
    ) -> FrontResponse | None:
        """None if there is nothing left to send."""
        limits = capacity()
        try:
            limits.admit()
            try:
                body = await receive_body(head, receive, limits, scope.get("http_version", ""))
                outcome = await Exchange(self._handler, limits, scope, head, body).respond(receive)
                tracker.answered(outcome.status, outcome.headers)
                if isinstance(outcome, Stream) and isinstance(outcome.source, Pipe):
                    # The stream still uses its request thread, so it keeps its admission slot.
                    await send_stream(head, outcome, receive, send, limits.settings.client_timeout)
                    return None
            finally:
                limits.leave()
        except Refusal as refusal:
            outcome = answer_of(refusal.report())
            tracker.answered(outcome.status, outcome.headers)
        except Cancelled as error:
            outcome = answer_of(cancelled(head.method, head.path, error.reason))
            tracker.answered(outcome.status, outcome.headers)
        except RequestAborted:
            return None
        if isinstance(outcome, FrontResponse):
            return outcome
        await send_stream(head, outcome, receive, send, limits.settings.client_timeout)
        return None


async def _await_answer(head: Head, future: Future[FrontResponse]) -> FrontResponse:
    if not future.done():
        with Scope():  # A pipelined request starts with a copy of the previous request's context.
            await waiting.await_(future, capacity().settings.deadline)
    return response_from(head, future)


async def _decline(send: Send) -> None:
    """Django has no WebSockets. Closing before the handshake makes the server answer 403."""
    await send({"type": "websocket.close"})
