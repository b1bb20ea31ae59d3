"""One request and its response on the caller's thread, through urllib3."""

import copy
import http.client
from collections.abc import Iterable, Iterator
from functools import partial

import urllib3.exceptions
from requests import PreparedRequest, RequestException, Response, exceptions

from outbound.causes import Phase
from outbound.pipeline.call import Call
from outbound.pipeline.retry_policy import is_in_memory
from outbound.wire import failures, outgoing, socket_handle, streams
from outbound.wire.checked_writes import may_write
from outbound.wire.failures import Kind
from outbound.wire.heads import Malformed
from outbound.wire.response import BoundedResponse
from seawall.cancellation.scopes import Watch, current

_TIMEOUTS = (exceptions.Timeout, urllib3.exceptions.ReadTimeoutError, TimeoutError)
_MALFORMED = (
    Malformed,
    urllib3.exceptions.DecodeError,
    http.client.LineTooLong,
    http.client.UnknownProtocol,
    urllib3.exceptions.InvalidHeader,
)


def exchange(call: Call) -> Response:
    addresses = call.client.addresses
    is_secret = call.at_home and addresses is not None and not addresses.are_plain
    handle = socket_handle.SocketHandle(call.progress, repeatable=call.is_read, url_is_secret=is_secret)
    if call.options.before_send:
        handle.may_write = partial(may_write, call)
    token = socket_handle.current.set(handle)
    try:
        with Watch(handle.cut):
            response = _send(call)
            if not (streamed := streams.bound(call, response, _translate)):
                response.load()
    except BaseException:
        handle.release()
        raise
    finally:
        socket_handle.current.reset(token)
    if streamed:
        handle.on_release = streams.guard(call, response, _translate, handle.cut).__exit__
    return response


def _send(call: Call) -> BoundedResponse:
    options, proxies = call.options, outgoing.proxies(call)
    request = _paced(call, outgoing.real_request(call))
    pools = call.client.pools(call.policy.public_only, options.verify if proxies else True)
    call.progress.phase = Phase.CONNECT
    try:
        response = pools.send(
            request, True, options.timeout, options.verify, outgoing.certificate(call), proxies
        )
    except socket_handle.Vetoed:
        assert call.veto is not None
        failure = call.veto
    except RequestException as error:
        failure = streams.explain(call, current.get(), error, _translate)
    else:
        assert isinstance(response, BoundedResponse)
        outgoing.hide_real_url(call, request, response)
        return response
    raise failure  # Raised outside `except`, so that it has no link to requests' error, which holds secrets.


def _paced(call: Call, request: PreparedRequest) -> PreparedRequest:
    if call.options.idle_timeout is None or is_in_memory(request.body):
        return request

    def parts(body: Iterable[bytes]) -> Iterator[bytes]:
        iterator = iter(body)
        while True:
            with outgoing.waiting_for_upload(call):
                part = next(iterator, None)
            if part is None:
                return
            yield part

    request = copy.copy(request)
    request.body = parts(request.body)  # type: ignore[assignment, arg-type]
    return request


def _translate(call: Call, error: Exception) -> BaseException:
    chain = failures.chain_of(error)
    if isinstance(error, exceptions.InvalidURL):
        # urllib3's own message quotes the URL, with any password.
        unreadable = type(error)(f"The URL of {call.target} or of its proxy cannot be read.")
        return error if len(chain) == 1 else unreadable
    if isinstance(error, exceptions.InvalidHeader) and len(chain) == 1:
        return error
    if any(isinstance(each, _TIMEOUTS) for each in chain):
        kind = Kind.TIMEOUT
    elif isinstance(error, exceptions.ProxyError):
        kind = Kind.PROXY
    elif any(_is_malformed(each) for each in chain):
        kind = Kind.MALFORMED
    else:
        kind = Kind.OTHER
    return failures.translate(error, kind, call.target, call.progress.phase)


def _is_malformed(error: BaseException) -> bool:
    if isinstance(error, urllib3.exceptions.InvalidChunkLength):
        return bool(error.length)  # With no text in place of a length, the connection was closed.
    return isinstance(error, _MALFORMED) or type(error) in (
        http.client.BadStatusLine,
        http.client.HTTPException,
    )
