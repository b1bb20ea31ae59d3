"""Runs a deferred response on the event loop, with the cancellation and the limits of any request."""

from dataclasses import dataclass
from typing import IO

from inbound import refusals
from inbound.control import Control
from inbound.server.capacity import Capacity
from inbound.server.disconnects import AsgiWatch
from inbound.server.handler import server_span
from inbound.server.messages import answer_of
from inbound.server.streams import CHUNK, whole_or_stream
from inbound.server.uploads import Body, Upload
from seawall.cancellation.interrupts import interruptible
from seawall.errors import Cancelled
from seawall.http.bodies import Source, Stream
from seawall.http.deferred import Deferred
from seawall.http.front import FrontResponse, Head
from seawall.lifecycle.requests import Request, in_progress
from seawall.telemetry import traces

Headers = list[tuple[bytes, bytes]]


@dataclass
class Pending:
    """A deferred response, with the headers that middleware has put on its placeholder."""

    deferred: Deferred
    headers: Headers


class StoredUpload:
    """A body that was taken in before its view ran."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._file: IO[bytes] = body.open()

    async def read(self) -> bytes:
        return self._file.read(CHUNK)

    def close(self) -> None:
        self._body.close()


async def finish(
    pending: Pending, head: Head, body: Source, upload: Upload, capacity: Capacity
) -> FrontResponse | Stream:
    deferred = pending.deferred
    deadline = None if deferred.has_own_timeout else capacity.settings.deadline
    control = Control("GET" if deferred.is_read else "POST", deadline)
    watch = AsgiWatch(upload.receive_after, control.client_left)
    in_progress[control] = Request(head.method, head.path, control.scope, head)
    try:
        with control.scope:
            outcome = await interruptible(_respond(deferred, head, body))
            control.set_deadline(None)
    except Cancelled as error:
        if upload.refusal:
            raise upload.refusal from None
        wrote = getattr(error, "may_have_reached", False) and not deferred.is_read
        return answer_of(refusals.cancelled(head.method, head.path, error.reason, wrote=wrote))
    except Exception as error:
        if upload.refusal:
            raise upload.refusal from None
        return answer_of(refusals.failed(head.method, head.path, error))
    finally:
        del in_progress[control]
        watch.stop()
    headers = _merged(outcome.headers, pending.headers)
    if isinstance(outcome, Stream):
        return Stream(outcome.status, headers, outcome.source)
    return whole_or_stream(outcome.status, headers, b"" if head.method == "HEAD" else outcome.body)


async def _respond(deferred: Deferred, head: Head, body: Source) -> FrontResponse | Stream:
    if not traces.enabled():
        return await deferred.respond(body)
    with server_span(head.method, deferred.trace or head.headers) as span:
        outcome = await deferred.respond(body)
        span.set_attribute("http.response.status_code", outcome.status)
        if outcome.status >= 500:
            traces.fail(str(outcome.status))
        return outcome


def _merged(own: Headers, added: Headers) -> Headers:
    """What describes the placeholder's empty body is left out. A list, such as `Vary`, may appear twice."""
    taken = {name.lower() for name, _ in own} - {b"vary", b"set-cookie"} if added else set()
    taken |= {b"content-type", b"content-length", b"content-encoding", b"etag"}
    return [*own, *((name, value) for name, value in added if name.lower() not in taken)]
