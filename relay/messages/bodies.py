"""Reads a caller's body, and changes bodies that come in parts."""

import io
import zlib
from collections.abc import AsyncIterator, Iterator

from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest, UnreadablePostError

from relay.errors import BodyTooLarge, IncompleteBody, LengthRequired
from relay.messages.rewriting import Replacer
from seawall.cancellation.io_modes import SYNC
from seawall.http.bodies import Broken, Source

CHUNK = 64 * 1024


class DjangoBody:
    """Reads from the stream, because `request.body` applies Django's size limit instead of the upstream's."""

    def __init__(self, request: HttpRequest, length: int | None) -> None:
        self._stream, self._left = request, length
        self._may_be_lost = length is None and "HTTP_UPGRADE" in request.META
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
        # httptools skips the body of a request with `Upgrade`, and a chunked one then looks empty.
        if not part and (self._left or self._may_be_lost):
            raise IncompleteBody
        self._may_be_lost = False
        return part

    def close(self) -> None:
        pass


class Parts:
    """A body to send on as it comes: what has been read of it already, and then the rest."""

    def __init__(self, start: bytes, rest: Source) -> None:
        self._start, self._rest = start, rest
        self.close = rest.close

    async def read(self) -> bytes:
        start, self._start = self._start, b""
        return start or await self._rest.read()

    def __iter__(self) -> Iterator[bytes]:
        return iter(lambda: SYNC.run(self.read()), b"")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while part := await self.read():
            yield part


class Replaced:
    def __init__(self, source: Source, replacer: Replacer) -> None:
        self._source, self._replacer = source, replacer
        self._ended = False
        self.close = source.close

    async def read(self) -> bytes:
        while not self._ended:
            part = await self._source.read()
            self._ended = not part
            if changed := self._replacer.feed(part):
                return changed
        return b""


class Gunzipped:
    """It decodes one chunk at a time, so that a small body cannot expand into a huge part."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._decoder = zlib.decompressobj(zlib.MAX_WBITS | 16)
        self.close = source.close

    async def read(self) -> bytes:
        while True:
            decoder = self._decoder
            packed = (
                decoder.unused_data if decoder.eof else decoder.unconsumed_tail
            ) or await self._source.read()
            if decoder.eof:
                if not packed:
                    return b""
                # A gzip body may consist of several compressed members in a row.
                decoder = self._decoder = zlib.decompressobj(zlib.MAX_WBITS | 16)
            try:
                if part := decoder.decompress(packed, CHUNK):
                    return part
            except zlib.error:
                raise Broken from None
            if not (packed or decoder.eof):
                raise Broken


async def read_start(source: Source, length: int | None, limit: int) -> bytes | Parts:
    """The whole body if it is within `limit`, so that it can be sent again. Otherwise its parts."""
    if length is not None and length > limit:
        return Parts(b"", source)
    body = io.BytesIO()  # Joining a list of parts would take twice the memory.
    while part := await source.read():
        body.write(part)
        if body.tell() > limit:
            return Parts(body.getvalue(), source)
    return body.getvalue()


async def read_whole(source: Source, length: int | None, limit: int) -> bytes:
    if isinstance(body := await read_start(source, length, limit), Parts):
        raise BodyTooLarge(f"The body is larger than this upstream's limit of {limit} bytes.")
    return body
