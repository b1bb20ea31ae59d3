"""Reads a response's status line and headers by the rules of http.client and urllib3. It does no I/O."""

import http.client
import io
import re
from dataclasses import dataclass

MAX_LINE = 65536  # These two are http.client's limits.
MAX_LINES = 100

_WELL_FORMED = re.compile(
    rb"HTTP/1\.([01]) ([1-9]\d\d)(?: ([\t -~\x80-\xff]{0,8192}+))?\r\n"
    rb"((?:[-!#$%&'*+.^_`|~0-9A-Za-z]{1,256}+:[\t -~\x80-\xff]{0,65000}+\r\n){0,99}+)\r\n"
)
_FOLD = re.compile(r"[\r\n]+[ \t]*|\0")
_FRAMING = frozenset({b"content-length", b"transfer-encoding", b"connection"})


class Malformed(http.client.HTTPException):
    """The bytes are not an HTTP response."""


@dataclass(slots=True)
class Head:
    status: int
    reason: str
    headers: list[tuple[bytes, bytes]]
    is_reusable: bool  # False once anything is odd, because the response's end is then a guess.
    is_chunked: bool = False
    length: int | None = None  # If it is None and the body is not chunked, the connection's end ends it.

    @property
    def is_interim(self) -> bool:
        return self.status < 200 and self.status != 101

    def find_framing(self, is_head_request: bool) -> None:
        """Work out where the body ends."""
        found: dict[bytes, bytes] = {}
        for name, value in self.headers:
            if (name := name.lower()) in _FRAMING:
                found[name] = found[name] + b"," + value if name in found else value
        length, coding = found.get(b"content-length"), found.get(b"transfer-encoding")
        if b"close" in found.get(b"connection", b"").lower():
            self.is_reusable = False
        if coding is not None:
            self.is_chunked = b"chunked" in map(bytes.strip, coding.lower().split(b","))
            self.is_reusable &= length is None and coding.lower() == b"chunked"
        if length is not None and not self.is_chunked:
            is_plain = length.isdigit() and len(length) < 20
            self.length = int(length) if is_plain else _odd_length(length)
            self.is_reusable &= is_plain
        if self.status in (101, 204) and not is_head_request:
            self.is_reusable &= self.status == 204 and not (self.length or self.is_chunked)
        if is_head_request or self.status in (101, 204, 304):
            self.length, self.is_chunked = 0, False
        elif self.length is None and not self.is_chunked:
            self.is_reusable = False


def well_formed(data: bytes) -> tuple[Head, int] | None:
    """The head at the start of `data` and its size, if it is complete and has nothing odd in it."""
    if (found := _WELL_FORMED.match(data)) is None:
        return None
    minor, status, reason, lines = found.groups(b"")
    fields = [line.partition(b":") for line in lines.splitlines()]
    headers = [(name, value.strip()) for name, _, value in fields]
    keeps_alive = minor == b"1" or b"keep-alive" in lines.lower()
    return Head(int(status), reason.decode("latin-1").strip(), headers, keeps_alive), found.end()


def status_of(line: bytes) -> tuple[int, str]:
    """The status and the reason in a status line."""
    try:
        version, code, *reason = line.decode("latin-1").split(None, 2)
        if version.startswith("HTTP/") and 100 <= (status := int(code)) <= 999:
            return status, "".join(reason).strip()
    except ValueError:
        pass
    raise Malformed("not a status line")


def of_lines(lines: list[bytes]) -> Head:
    """Any head that http.client accepts, from its status line to its empty line."""
    if found := well_formed(b"".join(lines)):
        return found[0]
    if not lines[0].lstrip().startswith((b"HTTP/1.", b"HTTP/0.9")):
        raise Malformed("an unknown version of HTTP")
    fields = http.client.parse_headers(io.BytesIO(b"".join(lines[1:]))).items()
    headers = [(name.encode("latin-1"), _FOLD.sub(" ", it).encode("latin-1").strip()) for name, it in fields]
    return Head(*status_of(lines[0]), headers, is_reusable=False)


def _odd_length(text: bytes) -> int | None:
    try:
        lengths = {int(each) for each in text.split(b",")}
    except ValueError:
        return None
    if len(lengths) > 1:
        raise Malformed("the values of Content-Length differ")
    return length if (length := lengths.pop()) >= 0 else None
