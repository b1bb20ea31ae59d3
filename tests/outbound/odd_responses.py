"""Responses that bend or break HTTP, and what `session()` makes of each."""

import gzip
import zlib
from typing import NamedTuple

BROKEN = None


class Case(NamedTuple):
    raw: bytes
    body: bytes | None = b"ok"
    status: int | None = 200  # None if no final status line is in it.
    is_reused: bool | None = False  # None if that does not matter.
    closes: bool = False


def _head(*lines, status=b"200 OK"):
    return b"\r\n".join([b"HTTP/1.1 " + status, *lines, b"", b""])


def _ok(*lines, body=b"ok", **status):
    return _head(b"Content-Length: %d" % len(body), *lines, **status) + body


def _coded(coding, body):
    return _ok(b"Content-Encoding: " + coding, body=body)


_TE = b"Transfer-Encoding: chunked"
_CHUNKS = b"1\r\no\r\n1\r\nk\r\n0\r\n\r\n"
_GZIP = gzip.compress(b"ok")
_LONG = bytes(range(256)) * 2000

CASES = {
    "ordinary": Case(_ok(b"X-A: 1", b"X-A: 2"), is_reused=True),
    "long": Case(_ok(body=_LONG), _LONG, is_reused=True),
    "chunks": Case(_head(_TE) + _CHUNKS, is_reused=True),
    "many chunks": Case(_head(_TE) + b"3\r\nabc\r\n" * 20000 + b"0\r\n\r\n", b"abc" * 20000, is_reused=True),
    "extension and trailer": Case(_head(_TE) + b"2;a=b\r\nok\r\n0\r\nT: 1\r\n\r\n", is_reused=True),
    "no length": Case(_head() + b"ok", closes=True),
    "204": Case(_head(status=b"204 No Content"), b"", 204, is_reused=True),
    "204 with a body": Case(_ok(body=b"null", status=b"204 No Content"), b"", 204),
    "204 with a body to come": Case(_head(b"Content-Length: 4", status=b"204 No Content"), b"", 204),
    "204 with an unannounced body": Case(_head(status=b"204 No Content") + b"null", b"", 204),
    "204 with chunks": Case(_head(_TE, status=b"204 No Content") + _CHUNKS, b"", 204),
    "204 with chunks to come": Case(_head(_TE, status=b"204 No Content"), b"", 204),
    "204 with an encoding": Case(_head(b"Content-Encoding: br", status=b"204 OK"), b"", 204, True),
    "304 with a body": Case(_ok(status=b"304 Not Modified"), b"", 304),
    "bytes beyond the length": Case(_ok() + b"junk"),
    "two responses": Case(_ok() + _ok(body=b"second")),
    "bytes beyond the chunks": Case(_head(_TE) + _CHUNKS + b"junk"),
    "too few bytes": Case(_ok()[:-1], BROKEN, closes=True),
    "gzip": Case(_coded(b"gzip", _GZIP), is_reused=True),
    "long gzip": Case(_coded(b"gzip", gzip.compress(_LONG)), _LONG, is_reused=True),
    "x-gzip": Case(_coded(b"X-Gzip", _GZIP), is_reused=True),
    "gzip twice": Case(_coded(b"gzip, gzip", gzip.compress(_GZIP)), is_reused=True),
    "two gzip members": Case(_coded(b"gzip", _GZIP * 2), b"okok", is_reused=True),
    "gzip and junk": Case(_coded(b"gzip", _GZIP + b"junk"), is_reused=None),
    "gzip without its end": Case(_coded(b"gzip", _GZIP[:-8]), is_reused=None),
    "deflate": Case(_coded(b"deflate", zlib.compress(b"ok")), is_reused=True),
    "bare deflate": Case(_coded(b"deflate", zlib.compress(b"ok")[2:-4]), is_reused=True),
    "not gzip": Case(_coded(b"gzip", b"plain text"), BROKEN),
    "not br": Case(_coded(b"br", b"plain text, and more of it"), BROKEN),
    "unknown encoding": Case(_coded(b"utf-8", b"ok"), is_reused=True),
    "length twice": Case(_ok(b"Content-Length: 2")),
    "list of lengths": Case(_head(b"Content-Length: 2, 2") + b"ok"),
    "lengths that differ": Case(_ok(b"Content-Length: 3"), BROKEN),
    "length with a sign": Case(_head(b"Content-Length: +2") + b"ok"),
    "negative length": Case(_head(b"Content-Length: -1") + b"ok", closes=True),
    "length in words": Case(_head(b"Content-Length: two") + b"ok", closes=True),
    "length and chunks": Case(_head(b"Content-Length: 9", _TE) + _CHUNKS),
    "chunked twice": Case(_head(_TE, _TE) + _CHUNKS),
    "identity transfer": Case(_ok(b"Transfer-Encoding: identity")),
    "bad chunk size": Case(_head(_TE) + b"zz\r\nok\r\n0\r\n\r\n", BROKEN),
    "chunk longer than its size": Case(_head(_TE) + b"1\r\nokay\r\n0\r\n\r\n", BROKEN),
    "chunk size with LF": Case(_head(_TE) + b"2\nok\r\n0\r\n\r\n"),
    "no last chunk": Case(_head(_TE) + b"2\r\nok\r\n", BROKEN, closes=True),
    "no end of trailers": Case(_head(_TE) + _CHUNKS[:-2], closes=True),
    "bare LF": Case(b"HTTP/1.1 200 OK\nContent-Length: 2\nX-A: 1\n\nok"),
    "folded header": Case(_ok(b"X-A: 1", b"\t2")),
    "line without a colon": Case(_ok(b"nonsense", b"X-A: 1")),
    "space before a colon": Case(_ok(b"X-A : 1")),
    "no name": Case(_ok(b": 1", b"X-A: 1")),
    "name beyond ASCII": Case(_ok(b"X-\xe9: 1")),
    "control characters": Case(_ok(b"X-A: a\x00\x01b")),
    "Latin-1 value": Case(_ok(b"X-A: \xe9"), is_reused=True),
    "content type twice": Case(_ok(b"Content-Type: a/b", b"Content-Type: a/c"), is_reused=True),
    "too many headers": Case(_ok(*[b"X-A: 1"] * 200), BROKEN),
    "too long a header": Case(_ok(b"X-A: " + b"a" * 70000), BROKEN),
    "headers cut short": Case(b"HTTP/1.1 200 OK\r\nContent-Le", BROKEN, closes=True),
    "no reason": Case(_ok(status=b"200"), is_reused=True),
    "spaces in the status line": Case(_ok(status=b"  200   Fine ")),
    "HTTP/1.0": Case(_ok().replace(b"1.1", b"1.0")),
    "HTTP/1.2": Case(_ok().replace(b"1.1", b"1.2")),
    "HTTP/2": Case(_ok().replace(b"1.1", b"2"), BROKEN),
    "1xx first": Case(_head(status=b"100 Go") + _head(b"X-A: 1", status=b"103 Hint") + _ok(), is_reused=True),
    "odd 1xx first": Case(_head(b"nonsense", status=b"100 Go") + _ok()),
    "only 1xx": Case(_head(status=b"100 Go"), BROKEN, None, closes=True),
    "not HTTP": Case(b"220 mail ready\r\n", BROKEN, None),
    "nothing": Case(b"", BROKEN, None, closes=True),
}
