"""Turns the errors of requests and urllib3 into ours."""

import ssl

from requests import exceptions
from urllib3.exceptions import MaxRetryError, ReadTimeoutError

from outbound import errors
from seawall.interfaces.formatting import shorten


def translate(error: exceptions.RequestException, target: str) -> BaseException:
    causes = _causes(error)
    if isinstance(error, exceptions.Timeout) or any(isinstance(cause, ReadTimeoutError) for cause in causes):
        return errors.AttemptTimeout(f"{target} gave no answer within the call's own timeout.")
    kind: type[errors.UpstreamError]
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        kind = errors.CertificateRejected
    elif isinstance(error, exceptions.ProxyError):
        kind = errors.ProxyFailed
    elif isinstance(error, exceptions.SSLError):
        kind = errors.TLSFailed
    elif isinstance(error, exceptions.ConnectionError):
        kind = errors.ConnectionFailed
    elif isinstance(error, exceptions.InvalidURL):
        # urllib3's own message quotes the URL, with any password.
        return (
            error if len(causes) == 1 else type(error)(f"The URL of {target} or of its proxy cannot be read.")
        )
    else:
        kind = errors.BrokenBody
    # Only the innermost cause is quoted: the outer ones spell out the URL.
    return kind(f"The call to {target} failed: {type(causes[-1]).__name__}: {shorten(str(causes[-1]), 200)}")


def _causes(error: BaseException | None) -> list[BaseException]:
    found: list[BaseException] = []
    while error is not None and len(found) < 10:
        found.append(error)
        wrapped = error.reason if isinstance(error, MaxRetryError) else None
        inner = [argument for argument in error.args if isinstance(argument, BaseException)]
        error = wrapped or (inner[0] if inner else error.__cause__)
    return found
