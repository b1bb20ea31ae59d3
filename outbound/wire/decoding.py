"""Undoes a Content-Encoding on the event loop, with the decoders that `session()` uses."""

import io
from collections.abc import Awaitable, Callable

import urllib3

from outbound.wire.response import CHUNK

# Before 2.6, urllib3 decodes all that it is given. So much gzip expands to 8 MB at most.
_MAX_INPUT = 8 * 1024


class _Starved(Exception):
    """The decoder needs bytes that have not arrived yet."""


class _Input(io.BufferedIOBase):
    def __init__(self) -> None:
        self.arrived, self.has_ended = io.BytesIO(), False

    def read1(self, size: int = -1, /) -> bytes:
        if (part := self.arrived.read(_MAX_INPUT)) or self.has_ended:
            return part
        raise _Starved


class Decoder:
    def __init__(self, coding: str, read: Callable[[], Awaitable[bytes]]) -> None:
        self._read, self._input = read, _Input()
        self._output = urllib3.HTTPResponse(
            self._input,
            {"Content-Encoding": coding},
            preload_content=False,
            auto_close=False,
        )

    async def read(self) -> bytes:
        while True:
            try:
                return self._output.read1(CHUNK, decode_content=True)
            except _Starved:
                pass
            part = await self._read()
            self._input.arrived, self._input.has_ended = io.BytesIO(part), not part
