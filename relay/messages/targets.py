"""Validates targets. A target is the path and query after an upstream's base URL, and must not escape it."""

import re
import string
import unicodedata
from urllib.parse import quote, unquote_to_bytes

from relay.errors import BadTarget, TargetTooLong

MAX_LENGTH = 8000
_MAX_ENCODING_DEPTH = 8

_UNRESERVED = frozenset((string.ascii_letters + string.digits + "-._~").encode())
_ESCAPE_OR_ILLEGAL = re.compile(rb"%([0-9A-Fa-f]{2})|[^A-Za-z0-9._~!$&'()*+,;=:@/?-]")
_SLASH = re.compile(rb"/|%2[Ff]")
_WIDE_ESCAPE = re.compile(rb"%[uU]([0-9A-Fa-f]{4})")
_OVERLONG_ASCII = re.compile(rb"(?:\xc0|\xe0\x80|\xf0\x80\x80)[\x80-\xbf]|(?:\xc1|\xe0\x81)[\x80-\xbf]")
# Servers differ in where a segment ends, and some drop its parameters or the space around it.
_DOT_SEGMENT = re.compile(r"[/\\][\x00-\x20]*\.[.\x01-\x20]*(?:[/\\;?#\x00]|\Z)")
_NOT_ONE_SEGMENT = re.compile(r"[/\\?#\x00]|\A[\x01-\x20]*(?:;|\Z)")


def from_request(raw_uri: bytes, decoded_path: str) -> str:
    """Cut the target out of a request line. `decoded_path` is its path as Django's router saw it.

    Slashes are counted from the right, so it does not matter where the relay is mounted.
    """
    path, _, query = raw_uri.partition(b"#")[0].partition(b"?")
    depth = decoded_path.count("/")
    slashes = [slash.start() for slash in _SLASH.finditer(path)]
    if depth > len(slashes):
        raise BadTarget("The path cannot be read.")
    return clean(path[slashes[-depth] :] if depth else b"", query)


def clean(path: bytes, query: bytes = b"") -> str:
    """Validate a target, and return it in the normal form that requests and urllib3 send unchanged."""
    if len(path) + len(query) > MAX_LENGTH:
        raise TargetTooLong(f"The path and query are longer than {MAX_LENGTH} bytes.")
    if path and (not path.startswith(b"/") or path.startswith(b"//")):
        raise BadTarget("Write exactly one slash after the upstream's name.")
    if _DOT_SEGMENT.search(_fully_decoded(path)):
        raise BadTarget('A path may not have a "." or ".." segment, in any encoding.')
    return _normal(path).replace("?", "%3F") + (f"?{_normal(query)}" if query else "")


def resource(target: str) -> str:
    """The target's path, spelt the same however it was escaped, and with no slash at its end."""
    return quote(unquote_to_bytes(target.partition("?")[0]), safe="/!$&'()*+,;=:@").removesuffix("/") or "/"


def is_one_segment(segment: str) -> bool:
    """Whether every server reads this as exactly one segment, however often it decodes the path."""
    return not _NOT_ONE_SEGMENT.search(_fully_decoded(segment.encode()))


def _normal(part: bytes) -> str:
    # Without this, one stray "%" makes requests and urllib3 encode every other escape a second time.
    def respell(found: re.Match[bytes]) -> bytes:
        byte = int(found[1], 16) if found[1] else found[0][0]
        return bytes([byte]) if byte in _UNRESERVED else b"%%%02X" % byte

    return _ESCAPE_OR_ILLEGAL.sub(respell, part).decode("ascii")


def _fully_decoded(path: bytes) -> str:
    """Decode the path as far as the most lenient chain of proxies and servers could."""
    for _ in range(_MAX_ENCODING_DEPTH):
        decoded = _WIDE_ESCAPE.sub(_narrow, unquote_to_bytes(path))
        decoded = _OVERLONG_ASCII.sub(_shorten, decoded)
        text = unicodedata.normalize("NFKC", decoded.decode(errors="surrogateescape"))
        decoded = text.encode(errors="surrogateescape")
        if decoded == path:
            return text
        path = decoded
    raise BadTarget("The path is percent-encoded too many times over.")


def _narrow(escape: re.Match[bytes]) -> bytes:
    return chr(int(escape[1], 16)).encode(errors="replace")


def _shorten(overlong: re.Match[bytes]) -> bytes:
    *_, high, low = overlong[0]
    return bytes([(high & 1) << 6 | low & 0x3F])
