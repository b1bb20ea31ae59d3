"""The pipeline as a transport for httpx and httpx2 clients.

Neither package is imported here. Each request's class says which one it came from.
"""

import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any, Self

from requests import PreparedRequest, RequestException, Response

from outbound.clients import httpx_errors
from outbound.clients.policy_overrides import Overridden
from outbound.pipeline import assembly
from outbound.pipeline.call import Options
from outbound.pipeline.progress import Progress
from outbound.upstream.addresses import join
from outbound.upstream.client import clients
from outbound.wire.headers import Headers
from outbound.wire.response import BoundedResponse, loaded_body
from seawall.cancellation.io_modes import ASYNC, SYNC, IOMode

# The body is decoded here, where its size can be limited, so only codings that always work are offered.
_CODINGS = ("gzip", "deflate", "identity")
# httpx copies a request's extensions to its redirect, so this one makes the hops count as one call.
_EARLIER_HOPS = "seawall_earlier_hops"


class _Transport:
    """Like an adapter, it holds only a name and options, so clients may share it and close it freely."""

    def __init__(self, upstream: str | None, overrides: Mapping[str, Any]) -> None:
        self._upstream = upstream
        self._overridden = Overridden(overrides)
        self._overridden.apply_to(clients().get(upstream).policy)  # A mistake is reported here.

    async def _handle(self, request: Any, io: IOMode) -> Any:
        httpx, client = _package_of(request.__class__), clients().get(self._upstream)
        was_relative = not request.url.raw_host
        if was_relative and client.addresses:
            request.url = httpx.URL(join(client.addresses.base, str(request.url)))
        timeouts = request.extensions.get("timeout", {})
        timeout = timeouts.get("connect"), timeouts.get("read")
        options = Options(stream=True, load_small=True, must_decode=True, timeout=timeout)
        options.exception_for = partial(httpx_errors.class_for, httpx)
        progress = _progress_of(request)
        with _errors_of(httpx, request):
            prepared, policy = _prepared(httpx, request), self._overridden.apply_to(client.policy)
            response = await assembly.send(client, policy, prepared, options, io, progress)
        if 300 < response.status_code < 309:
            request.extensions[_EARLIER_HOPS] = id(request), time.monotonic() - progress.started
        # httpx raises for any relative URL once its jar holds a cookie.
        headers = _response_headers(response, with_cookies=not was_relative)
        body = loaded_body(response)
        stream = _stream_class(httpx)(httpx, request, response) if body is None else httpx.ByteStream(body)
        reason = (response.reason or "").encode("ascii", "ignore")
        extensions = {"http_version": b"HTTP/1.1", "reason_phrase": reason}
        return httpx.Response(response.status_code, headers=headers, stream=stream, extensions=extensions)


class Transport(_Transport):
    def handle_request(self, request: Any) -> Any:
        return SYNC.run(self._handle(request, SYNC))

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class AsyncTransport(_Transport):
    async def handle_async_request(self, request: Any) -> Any:
        return await self._handle(request, ASYNC)

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


class _Stream:
    def __init__(self, httpx: ModuleType, request: Any, response: Any) -> None:
        self._httpx, self._request, self._response = httpx, request, response

    def __iter__(self) -> Iterator[bytes]:
        with _errors_of(self._httpx, self._request):
            while part := SYNC.run(self._response.read_part()):
                yield part

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _errors_of(self._httpx, self._request):
            while part := await self._response.read_part():
                yield part

    def close(self) -> None:
        self._response.close()

    async def aclose(self) -> None:
        self._response.close()


@cache
def _package_of(request_class: type) -> ModuleType:
    return sys.modules[request_class.__mro__[-2].__module__.partition(".")[0]]


@cache
def _stream_class(httpx: ModuleType) -> type[_Stream]:
    return type("Stream", (_Stream, httpx.SyncByteStream, httpx.AsyncByteStream), {})


@contextmanager
def _errors_of(httpx: ModuleType, request: Any) -> Iterator[None]:
    try:
        yield
    except RequestException as error:
        raise httpx_errors.convert(error, httpx, request).with_traceback(error.__traceback__) from None


def _progress_of(request: Any) -> Progress:
    redirected, spent = request.extensions.get(_EARLIER_HOPS, (id(request), 0))
    if redirected == id(request):  # A request that is sent again starts a new call.
        return Progress(time.monotonic())
    return Progress(time.monotonic() - spent, sent=True)


def _prepared(httpx: Any, request: Any) -> PreparedRequest:
    url = request.url
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise httpx.UnsupportedProtocol("The URL must start with http:// or https://.", request=request)
    host = url.netloc.decode("ascii")
    prepared = PreparedRequest()
    prepared.method, prepared.url = request.method, f"{url.scheme}://{host}{url.raw_path.decode('ascii')}"
    prepared.headers = headers = Headers.merged(request.headers.raw)
    headers.pop("Transfer-Encoding", None)
    if headers.get("Host") == host:  # It must follow the address that is really called.
        del headers["Host"]
    if "Accept-Encoding" in headers:
        offered = (each.strip() for each in headers["Accept-Encoding"].split(","))
        usable = [each for each in offered if each.partition(";")[0].strip().lower() in _CODINGS]
        headers["Accept-Encoding"] = ", ".join(usable) or "identity"
    is_in_memory = isinstance(request.stream, httpx.ByteStream)
    prepared.body = (b"".join(request.stream) or None) if is_in_memory else request.stream
    return prepared


def _response_headers(response: Response, with_cookies: bool) -> list[tuple[bytes, bytes]]:
    left_out, cookies = set(), None
    if isinstance(response, BoundedResponse):
        if response.is_decoded:
            left_out = {"content-encoding", "content-length"}
        cookies = response.set_cookies
    if cookies or not with_cookies:
        left_out.add("set-cookie")
    pairs = [(name, value) for name, value in response.headers.items() if name.lower() not in left_out]
    pairs += [("Set-Cookie", cookie) for cookie in cookies or () if with_cookies]
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs]
