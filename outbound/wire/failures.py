"""Turns an HTTP library's error into ours, by the operating system's or TLS error that lies beneath it."""

import errno
import socket
import ssl
from enum import Enum, auto

from outbound import causes, errors
from outbound.causes import Phase
from outbound.wire.public_addresses import NoPublicAddress
from seawall.formatting import shorten

_UNREACHABLE = {
    errno.ENETUNREACH,
    errno.EHOSTUNREACH,
    errno.EHOSTDOWN,
    errno.EADDRNOTAVAIL,
    errno.EAFNOSUPPORT,
}
# OpenSSL's X509_V_ERR codes.
_VERIFY_CAUSES = {9: "tls_expired", 10: "tls_expired", 62: "tls_hostname", 64: "tls_hostname"}
# Alerts that the server sends about the client's certificate.
_CERTIFICATE_ALERTS = ("ALERT_CERTIFICATE_", "ALERT_BAD_CERTIFICATE", "ALERT_UNKNOWN_CA")


class Kind(Enum):
    """What the library made of an error."""

    TIMEOUT = auto()
    PROXY = auto()
    MALFORMED = auto()
    OTHER = auto()


def translate(error: BaseException, kind: Kind, target: str, phase: Phase) -> errors.UpstreamError:
    chain = chain_of(error)
    if kind is Kind.TIMEOUT:
        return errors.timeout(target, phase, "the call's own timeout")
    made, cause = _classify(chain, kind, phase)
    # Only the innermost error is quoted, and only if it is the system's: the others spell out the URL.
    innermost = chain[-1]
    detail = getattr(innermost, "verify_message", None) or getattr(innermost, "reason", None)
    detail = (detail if isinstance(innermost, ssl.SSLError) else getattr(innermost, "strerror", None)) or ""
    quoted = shorten(f"{type(innermost).__name__}: {detail}".removesuffix(": "), 200)
    return made(f"The call to {target} failed: {causes.describe(cause)} ({quoted}).", cause=cause)


def _classify(chain: list[BaseException], kind: Kind, phase: Phase) -> tuple[type[errors.UpstreamError], str]:
    broken = errors.BrokenBody if phase is Phase.BODY else errors.ConnectionFailed
    for error in chain:
        if isinstance(error, NoPublicAddress):
            return errors.NotPublic, "not_public"
    innermost = chain[-1]
    if isinstance(innermost, ssl.SSLCertVerificationError):
        return errors.CertificateRejected, _VERIFY_CAUSES.get(innermost.verify_code, "tls_untrusted")
    if kind is Kind.PROXY:
        return errors.ProxyFailed, "proxy"
    if isinstance(innermost, ssl.SSLError):
        if any(alert in str(getattr(innermost, "reason", "")) for alert in _CERTIFICATE_ALERTS):
            return errors.TLSFailed, "tls_client_certificate"
        if phase is not Phase.BODY:
            return errors.TLSFailed, "tls_handshake" if phase.is_connecting else "reset"
    if phase is Phase.DNS or isinstance(innermost, socket.gaierror):
        return broken, "dns"
    if phase is Phase.CONNECT:
        code = getattr(innermost, "errno", None)
        if code == errno.ETIMEDOUT:
            return errors.ConnectTimeout, phase.timeout
        return broken, "unreachable" if code in _UNREACHABLE else "refused"
    if phase is Phase.TLS:
        return broken, "tls_handshake"
    return broken, "malformed" if kind is Kind.MALFORMED else "reset"


def chain_of(error: BaseException | None) -> list[BaseException]:
    """An error and those that it wraps, outermost first."""
    found: list[BaseException] = []
    while error is not None and len(found) < 10:
        found.append(error)
        inner = (getattr(error, "reason", None), *error.args, error.__cause__)
        error = next((each for each in inner if isinstance(each, BaseException)), None)
    return found
