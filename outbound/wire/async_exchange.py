"""One request and its response on the event loop, through aiohttp.

httpx's own async pool is several times slower, so it is not used even beneath an httpx client.
"""

import asyncio
import io
import math
import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, cast

import aiohttp
from requests import PreparedRequest, Response
from requests.exceptions import InvalidHeader, InvalidProxyURL, InvalidURL
from requests.utils import get_encoding_from_headers, select_proxy
from urllib3.exceptions import DecodeError
from yarl import URL

from outbound.causes import Phase
from outbound.pipeline.call import Call
from outbound.wire import failures, outgoing, streams
from outbound.wire.async_parser import Body
from outbound.wire.async_pools import Sending, async_pools, sending
from outbound.wire.decoding import Decoder
from outbound.wire.failures import Kind
from outbound.wire.headers import Headers
from outbound.wire.heads import Malformed
from outbound.wire.response import BoundedResponse
from seawall import Cancelled
from seawall.cancellation.interrupts import interruptible
from seawall.cancellation.scopes import current

_FAILURES = (aiohttp.ClientError, Malformed, DecodeError, OSError)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_MAX_SINGLE_WRITE = 1024**2  # aiohttp warns of a longer body that is not a file.


class AsyncResponse(BoundedResponse):
    read_errors = _FAILURES
    on_end: Callable[[], object] | None = None
    _decoder: Decoder | None = None

    def __init__(self, received: aiohttp.ClientResponse) -> None:
        # The parent's constructor would spend as long on a cookie jar as the rest of this takes.
        self._content, self._content_consumed, self._next, self.history = False, False, None, []  # type: ignore[assignment]
        self._received_response, self._loop = received, asyncio.get_running_loop()
        self.status_code, self.reason = received.status, received.reason or ""
        self.headers = Headers.merged(received.raw_headers)
        self._body = cast(Body, received.content)
        if "Set-Cookie" in self.headers:
            cookies = (value for name, value in received.raw_headers if name.lower() == b"set-cookie")
            self.set_cookies = [value.decode("latin-1") for value in cookies]

    def __getattr__(self, name: str) -> Any:
        """What only a custom stage asks for."""
        if name == "raw":
            return _BlockingReader(self)
        if name == "encoding":
            return get_encoding_from_headers(self.headers)
        if name in ("cookies", "elapsed"):
            return vars(self).setdefault(name, getattr(Response(), name))
        raise AttributeError(name)

    def start_body(self) -> None:
        if "Content-Encoding" in self.headers and self.is_decoded:
            self._decoder = Decoder(self.headers["Content-Encoding"], self._body.read)
        else:
            self._body.take_if_complete()

    async def _read(self) -> bytes:
        part = await (self._decoder or self._body).read()
        if not part:
            self._end()
        return part

    def close(self) -> None:
        self._end()
        if not self._received_response.closed:
            self.cut()

    def __del__(self) -> None:
        # The loop refers to a connection that is being read, so one that was dropped would stay open.
        if not self._received_response.closed:
            self.cut()

    def cut(self) -> None:
        """Any thread may call this."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._received_response.close)

    def _end(self) -> None:
        on_end, self.on_end = self.on_end, None
        if on_end:
            on_end()


class _BlockingReader:
    """Lets a custom stage that is a plain function read a streamed body, from the thread that it runs on."""

    def __init__(self, response: AsyncResponse) -> None:
        self._response = response

    def read(self, size: int = -1) -> bytes:
        response = self._response
        with suppress(RuntimeError):
            if asyncio.get_running_loop() is response._loop:
                raise TypeError("In an async stage, await response.aread() before using a streamed body.")

        async def read() -> bytes:
            try:
                return await response._read()
            except _FAILURES as error:
                failure = response.fail(error)
            raise failure

        return asyncio.run_coroutine_threadsafe(read(), response._loop).result()


class _Upload:
    """aiohttp reads a body in a task of its own, and would report the body's error as the connection's."""

    def __init__(self, call: Call, body: AsyncIterable[bytes]) -> None:
        self._call, self._body = call, body
        self.error: BaseException | None = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        parts = aiter(self._body)
        while True:
            try:
                with outgoing.waiting_for_upload(self._call):
                    part = await anext(parts, None)
            except (Exception, Cancelled) as error:
                self.error = error
                raise ConnectionAbortedError("the body could not be read") from None
            if part is None:
                return
            yield part


def exchange(call: Call) -> Awaitable[Response]:
    return interruptible(_exchange(call))


async def _exchange(call: Call) -> Response:
    request = outgoing.real_request(call)
    response = await _send(call, request)
    response.decode = call.options.decode
    try:
        response.start_body()
        outgoing.hide_real_url(call, request, response)
        if streams.bound(call, response, _translate):
            response.on_end = streams.guard(call, response, _translate, response.cut).__exit__
        else:
            await response.aread(call.options.on_body)
    except BaseException:
        response.close()
        raise
    return response


async def _send(call: Call, request: PreparedRequest) -> AsyncResponse:
    pools, url, body = async_pools(), str(request.url), _body(call, request.body)
    proxy = _proxy(call, url)
    context: Any = True
    if url.startswith("https:") or (proxy and proxy.startswith("https:")):
        context = await pools.context(call, with_certificate=outgoing.certificate(call) is None)
    session, headers = await pools.session(call), _as_utf8(request.headers)
    call.progress.phase = Phase.CONNECT
    token = sending.set(now := Sending(call))
    try:
        received = await session.request(
            str(request.method),
            _parsed(url),
            headers=headers,
            data=body,
            allow_redirects=False,
            proxy=proxy,
            ssl=context,
            timeout=_socket_timeouts(call.options.timeout),
        )
    except _FAILURES as error:
        own = body.error if isinstance(body, _Upload) else None
        failure = call.veto or own or streams.explain(call, current.get(), error, _translate)
    else:
        response = AsyncResponse(received)
        if now.age is not None:
            now.age.answered(response.headers.get("Keep-Alive"))
        return response
    finally:
        sending.reset(token)
    raise failure  # Raised outside `except`, so that it has no link to aiohttp's error, which holds secrets.


def _parsed(url: str) -> URL:
    try:
        return URL(url, encoded=True)
    except ValueError:
        raise InvalidURL("The URL cannot be read.") from None


def _proxy(call: Call, url: str) -> str | None:
    proxies = outgoing.proxies(call)
    proxy = select_proxy(url, proxies) if proxies else None
    if proxy and proxy.lower().startswith("socks"):
        raise InvalidProxyURL("SOCKS proxies are not supported. Use an HTTP proxy.")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _body(call: Call, body: Any) -> Any:
    if body is None or isinstance(body, bytes):
        return io.BytesIO(body) if body and len(body) > _MAX_SINGLE_WRITE else body or None
    return _Upload(call, body) if isinstance(body, AsyncIterable) else body or None


def _as_utf8(headers: Mapping[str, Any]) -> dict[str, str]:
    """requests' header values stand for their Latin-1 bytes, and aiohttp's for their UTF-8 bytes."""
    return {
        name: value if type(value) is str and value.isascii() and value.isprintable() else _text(name, value)
        for name, value in headers.items()
    }


def _text(name: str, value: str | bytes) -> str:
    try:
        text = (value if isinstance(value, bytes) else value.encode("latin-1")).decode()
    except UnicodeError:
        raise InvalidHeader(f"The value of {name} must be ASCII or UTF-8 in an async call.") from None
    if _CONTROL.search(text):
        raise InvalidHeader(f"The value of {name} has a control character.")
    return text


@lru_cache(maxsize=64)
def _socket_timeouts(timeout: tuple[float | None, float | None] | None) -> aiohttp.ClientTimeout:
    connect, read = timeout or (None, None)
    return aiohttp.ClientTimeout(total=None, sock_connect=connect, sock_read=read, ceil_threshold=math.inf)


def _translate(call: Call, error: Exception) -> BaseException:
    if isinstance(error, aiohttp.InvalidURL):
        return InvalidURL(f"The URL of {call.target} or of its proxy cannot be read.")
    chain = failures.chain_of(error)
    if isinstance(error, TimeoutError):
        kind = Kind.TIMEOUT
    elif isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        kind = Kind.PROXY
    elif any(isinstance(each, Malformed | DecodeError) for each in chain):
        kind = Kind.MALFORMED
    else:
        kind = Kind.OTHER
    return failures.translate(error, kind, call.target, call.progress.phase)
