"""Why a call failed. Errors, logs, events, metrics and the admin all use these names."""

from enum import StrEnum


class Phase(StrEnum):
    """How far an attempt has come. A timeout's cause names the phase that it ended."""

    QUEUE = "queue"  # Before or between attempts: for a place, the rate, a token or a retry.
    DNS = "dns"
    CONNECT = "connect"
    TLS = "tls"
    RESPONSE = "response"
    BODY = "body"

    @property
    def timeout(self) -> str:
        return f"timeout_{self}"

    @property
    def is_connecting(self) -> bool:
        return self in (Phase.DNS, Phase.CONNECT, Phase.TLS)


DESCRIPTIONS = {
    "dns": "the name was not found in DNS",
    "refused": "connection refused",
    "unreachable": "host unreachable",
    "not_public": "the address is not public",
    "proxy": "the proxy failed",
    "tls_untrusted": "TLS: the certificate is not trusted",
    "tls_expired": "TLS: the certificate has expired or is not yet valid",
    "tls_hostname": "TLS: the certificate is for another host",
    "tls_client_certificate": "TLS: the client certificate is missing or was rejected",
    "tls_handshake": "TLS: the handshake failed",
    "timeout_queue": "timed out while waiting for an attempt to start",
    "timeout_dns": "timed out in the DNS lookup",
    "timeout_connect": "timed out while connecting",
    "timeout_tls": "timed out in the TLS handshake",
    "timeout_response": "timed out while waiting for the response",
    "timeout_body": "timed out while reading the body",
    "reset": "the connection was reset or closed early",
    "malformed": "the response is malformed",
    "too_large": "the response is too large",
    "oauth2": "no OAuth token could be fetched",
    "circuit_open": "the circuit is open",
    "overloaded": "too many calls are in flight",
    "rate_limited": "the rate is used up",
    "other": "an unexpected error",
}


def of_status(status: int) -> str:
    return f"status_{status}" if status < 600 else "malformed"


def describe(cause: str) -> str:
    return DESCRIPTIONS.get(cause) or cause.replace("_", " ")
