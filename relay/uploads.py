"""Reads a caller's body, and rejects one that is too large or incomplete."""

from collections.abc import AsyncIterator, Iterator

from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest, UnreadablePostError

from relay.errors import BodyTooLarge, IncompleteBody, LengthRequired
from seawall.cancellation.io_modes import SYNC
from seawall.http.bodies import Source

CHUNK = 64 * 1024


class DjangoBody:
    """Reads from the stream, because `request.body` applies Django's size limit instead of the upstream's."""

    def __init__(self, request: HttpRequest, length: int | None) -> None:
        self._stream, self._left = request, length
        if length is None and isinstance(request, WSGIRequest):
            # Under WSGI, Django reads a body without Content-Length as empty.
            if not request.META.get("wsgi.input_terminated"):
                raise LengthRequired
            self._stream = request.META["wsgi.input"]

    async def read(self) -> bytes:
        try:
            part = self._stream.read(CHUNK)
        except (UnreadablePostError, OSError) as error:
            raise IncompleteBody from error
        if self._left is not None:
            self._left -= len(part)
            if self._left and not part:
                raise IncompleteBody
        return part

    def close(self) -> None:
        pass


class Parts:
    """A body to send on as it comes: what has been read of it already, and then the rest."""

    def __init__(self, start: bytes, rest: Source) -> None:
        self._start, self._rest = start, rest

    async def _read(self) -> bytes:
        start, self._start = self._start, b""
        return start or await self._rest.read()

    def __iter__(self) -> Iterator[bytes]:
        return iter(lambda: SYNC.run(self._read()), b"")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while part := await self._read():
            yield part


async def read_start(source: Source, length: int | None, limit: int) -> bytes | Parts:
    """The whole body if it is within `limit`, so that it can be sent again. Otherwise its parts."""
    if length is not None and length > limit:
        return Parts(b"", source)
    body = bytearray()
    while part := await source.read():
        body += part
        if len(body) > limit:
            return Parts(bytes(body), source)
    return bytes(body)


async def read_whole(source: Source, length: int | None, limit: int) -> bytes:
    if isinstance(body := await read_start(source, length, limit), Parts):
        raise too_large(limit)
    return body


def too_large(limit: int) -> BodyTooLarge:
    return BodyTooLarge(f"The body is larger than this upstream's limit of {limit} bytes.")
