"""Request and response bodies that come in parts."""

from dataclasses import dataclass
from typing import Protocol


class Source(Protocol):
    async def read(self) -> bytes:
        """The next part, or nothing at the end."""

    def close(self) -> None: ...


@dataclass
class Stream:
    """A response whose body is sent as its source gives it."""

    status: int
    headers: list[tuple[bytes, bytes]]
    source: Source


class Broken(Exception):
    """The body cannot be finished. The connection must close, so that the client can tell."""
