"""What a call can raise. Messages name the upstream and never the URL, which may hold a secret."""

from typing import Any

from requests import exceptions

from outbound import causes
from outbound.causes import Phase
from seawall.errors import ConfigError, SeawallError, Unavailable


class UnknownUpstream(SeawallError, LookupError):
    """The configuration has no upstream of that name."""


class UnreadableCertificate(ConfigError, OSError):
    """A CA bundle or a client certificate cannot be loaded. requests raises `OSError` for that."""


class UpstreamError(Unavailable, exceptions.RequestException):
    """A call that ended without a usable response."""

    status = 502
    code = "upstream_failed"
    public_message = "A service that this one depends on is unavailable. Try again shortly."

    # False only if no byte of the request was sent, in any attempt.
    may_have_reached = True
    cause = "other"  # One of `causes.DESCRIPTIONS`.
    earlier_causes: tuple[str, ...] = ()  # Of the attempts before the last.

    def __init__(self, *args: Any, retry_after: float | None = None, cause: str | None = None) -> None:
        exceptions.RequestException.__init__(self, *args)
        if cause is not None:
            self.cause = cause
        if retry_after is not None:
            self.retry_after = retry_after


class ConnectionFailed(UpstreamError, exceptions.ConnectionError):
    """The upstream could not be reached, or the connection broke."""


class ProxyFailed(ConnectionFailed, exceptions.ProxyError):
    pass


class TLSFailed(ConnectionFailed, exceptions.SSLError):
    pass


class CertificateRejected(TLSFailed):
    """The upstream's certificate is not trusted, which no retry will change."""


class BrokenBody(ConnectionFailed, exceptions.ChunkedEncodingError, exceptions.ContentDecodingError):
    """The body ended early, or could not be decoded."""


class NotPublic(UpstreamError, exceptions.ConnectionError):
    """With `public_only`, the host has no public address, so no connection was made."""

    cause = "not_public"
    code = "address_not_public"
    public_message = "That address is not public."


class TokenUnavailable(UpstreamError):
    """The OAuth token endpoint gave no token, so the attempt was not made."""

    cause = "oauth2"
    retry_after = 5.0

    def __init__(self, *args: Any, transient: bool = False) -> None:
        super().__init__(*args)
        self.transient = transient


class TokenThrottled(TokenUnavailable):
    """The token endpoint has asked, with `Retry-After`, not to be called for a while."""

    def __init__(self, *args: Any, retry_after: float = TokenUnavailable.retry_after) -> None:
        super().__init__(*args, transient=True)
        self.retry_after = retry_after


class ResponseTooLarge(UpstreamError):
    """The decoded body is larger than `max_response_size`."""

    cause = "too_large"
    code = "upstream_response_too_large"
    public_message = "A service that this one depends on sent more than can be handled."


class _Timeout(UpstreamError, exceptions.Timeout):
    status = 504
    code = "upstream_timeout"
    public_message = "A service that this one depends on is too slow. Try again shortly."


class AttemptTimeout(_Timeout, exceptions.ReadTimeout):
    """The last attempt ran out of time, and no retry was left or safe."""


class TotalTimeout(_Timeout):
    """The call as a whole ran out of time."""


class ConnectTimeout(AttemptTimeout, exceptions.ConnectTimeout):
    """The last attempt ran out of time before it had a connection."""


class TotalConnectTimeout(TotalTimeout, exceptions.ConnectTimeout):
    """The call as a whole ran out of time while its last attempt was connecting."""


def timeout(target: str, phase: Phase, limit: str, *, total: bool = False) -> UpstreamError:
    """The error for a timeout. `limit` says how long the call had, and which setting decided that."""
    kinds = (TotalTimeout, TotalConnectTimeout) if total else (AttemptTimeout, ConnectTimeout)
    message = f"{target} gave no answer within {limit}: it {causes.describe(phase.timeout)}."
    return kinds[phase.is_connecting](message, cause=phase.timeout)


class CircuitOpen(UpstreamError):
    """The upstream has been failing, so the attempt was not made."""

    status = 503
    cause = code = "circuit_open"


class Overloaded(UpstreamError):
    """Too many calls to the upstream are in flight, so this one was not made."""

    status = 503
    cause = "overloaded"
    code = "upstream_overloaded"
    public_message = "A service that this one depends on is slow. Try again shortly."
    retry_after = 1.0


class RateLimited(Overloaded):
    """The call's turn under the upstream's `rate` would come too late, so it was not made."""

    cause = "rate_limited"
    code = "upstream_rate_limited"
    public_message = "A service that this one depends on takes no more calls for now. Try again shortly."


# requests raises these while it builds a request.
_MALFORMED = (
    exceptions.InvalidHeader,
    exceptions.InvalidJSONError,
    exceptions.InvalidURL,
    exceptions.MissingSchema,
    UnknownUpstream,
)


def may_have_reached(error: BaseException) -> bool:
    """Whether the upstream may have acted on a call that raised `error`, `Cancelled` included."""
    # An answer that is not JSON raises a subclass of the error for a body that is not.
    unsent = isinstance(error, _MALFORMED) and not isinstance(error, exceptions.JSONDecodeError)
    return getattr(error, "may_have_reached", not unsent)
