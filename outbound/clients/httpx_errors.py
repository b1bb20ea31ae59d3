"""Errors that are both ours and httpx's, so that an httpx client's users and SDKs already catch them."""

from functools import cache
from typing import Any, cast

from requests import RequestException, Response, exceptions

from outbound import errors
from outbound.causes import Phase


def convert(error: RequestException, httpx: Any, request: Any) -> BaseException:
    both = class_for(httpx, error)
    converted: Any = both.__new__(both)  # A custom stage's error may have any constructor.
    converted.args = error.args
    vars(converted).update({name: value for name, value in vars(error).items() if name != "request"})
    converted.request = request
    return cast(BaseException, converted)


def class_for(httpx: Any, failure: Response | RequestException) -> type[Exception]:
    """For a response, it is the class that `raise_for_status` raises."""
    if isinstance(failure, Response):
        return cast(type[Exception], httpx.HTTPStatusError)
    kind: Any = type(failure)
    return _both(kind, getattr(httpx, _httpx_name(failure)))


def _httpx_name(error: RequestException) -> str:
    if isinstance(error, exceptions.ConnectTimeout):
        return "ConnectTimeout"
    if isinstance(error, exceptions.Timeout):
        unsent = getattr(error, "cause", None) == Phase.QUEUE.timeout and not errors.may_have_reached(error)
        return "PoolTimeout" if unsent else "ReadTimeout"
    if isinstance(error, exceptions.ProxyError | exceptions.InvalidProxyURL):
        return "ProxyError"
    if not isinstance(error, errors.UpstreamError | exceptions.ConnectionError):
        return "LocalProtocolError"
    if getattr(error, "cause", None) == "malformed":
        return "RemoteProtocolError"
    # httpx's users take a ConnectError to mean that nothing was sent.
    return "ReadError" if errors.may_have_reached(error) else "ConnectError"


@cache
def _both(ours: type[RequestException], theirs: type[Exception]) -> type[RequestException]:
    def reduce(error: RequestException) -> tuple[Any, ...]:
        """A class that is made at run time cannot be unpickled, so it arrives as our own."""
        return ours, error.args, {name: value for name, value in vars(error).items() if name != "_request"}

    return type(ours.__name__, (ours, theirs), {"__module__": ours.__module__, "__reduce__": reduce})
