"""Finds an upstream's secrets in text that the upstream or a library wrote."""

import logging
import re
from urllib.parse import quote, quote_plus, unquote_plus, urlsplit

from outbound.addresses import Addresses
from outbound.wire import socket_handle

REDACTED = "REDACTED"
MIN_SECRET_LENGTH = 8  # A shorter value, such as "json" or "eu", is more often an ordinary word.
MAX_TOKENS = 4  # Calls that are in flight may still carry an earlier token.

_NOT_SECRET = re.compile(r"accept(-.*)?|content-.*|user-agent", re.IGNORECASE)
# Upstreams repeat these in the headers of a success, and callers need them there.
_IDENTIFIER = re.compile(
    r"(?!.*(auth|key|token|secret|pass|sig))"
    r".*(version|beta|account|organi[sz]ation|project|tenant|workspace|region|locale|format)",
    re.IGNORECASE,
)


class Secrets:
    def __init__(self, addresses: Addresses, headers: dict[str, str]) -> None:
        pairs = [pair.partition("=") for it in addresses.all for pair in it.query.split("&") if pair]
        # An upstream's links often repeat the query that it was sent. Such a link still works afterwards,
        # because the configured value replaces this one.
        self.in_links = {
            f"{name}={spelling}": f"{name}={REDACTED}"
            for name, _, value in pairs
            for spelling in _spellings(unquote_plus(value))
            if len(value) >= MIN_SECRET_LENGTH
        }
        named = [(name, unquote_plus(value)) for name, _, value in pairs]
        named += [  # Without "Bearer".
            (name, value.rpartition(" ")[2])
            for name, value in headers.items()
            if not _NOT_SECRET.fullmatch(name)
        ]
        for address in addresses.all:
            if address.is_secret:
                url = urlsplit(address.base)
                named += [("url", it) for it in (url.netloc, str(url.hostname), url.path.removesuffix("/"))]
        self._configured = named
        self._tokens: list[str] = []
        self._collect()

    def add_token(self, token: str) -> None:
        self._tokens = [*self._tokens, token][-MAX_TOKENS:]
        self._collect()

    def _collect(self) -> None:
        named = self._configured + [("token", token) for token in self._tokens]
        self.in_errors = _replacements([value for _, value in named])
        self._credentials = _replacements([value for name, value in named if not _IDENTIFIER.match(name)])

    def redact_header(self, value: str, status: int) -> str:
        for secret in self.in_errors if status >= 400 else self._credentials:
            value = value.replace(secret, REDACTED)
        return value

    def redact(self, text: str) -> str:
        for secret in self.in_errors:
            text = text.replace(secret, REDACTED)
        return text

    def in_body(self, status: int) -> dict[bytes, bytes]:
        """What to replace in a response's body. A success may hold a configured value for good reason."""
        found = self.in_errors if status >= 400 else self.in_links
        return {secret.encode(): found[secret].encode() for secret in sorted(found, key=len, reverse=True)}

    def redact_body(self, body: bytes, status: int) -> bytes:
        for secret, replacement in self.in_body(status).items():
            body = body.replace(secret, replacement)
        return body


def _replacements(values: list[str]) -> dict[str, str]:
    """The longest comes first, since it may contain a shorter one."""
    spellings = {it for value in values if len(value) >= MIN_SECRET_LENGTH for it in _spellings(value)}
    return dict.fromkeys(sorted(spellings, key=len, reverse=True), REDACTED)


def _spellings(value: str) -> set[str]:
    return {value, quote(value, safe=""), quote(value), quote_plus(value), value.replace("/", "\\/")}


def hide_urls_from_urllib3_logs() -> None:
    """urllib3 logs each request's URL at DEBUG, and at WARNING if the response's headers are malformed."""
    for name in ("urllib3.connection", "urllib3.connectionpool", "urllib3.response"):
        logging.getLogger(name).addFilter(_has_no_secret)


def _has_no_secret(record: logging.LogRecord) -> bool:
    handle = socket_handle.current.get(None)
    return handle is None or not handle.url_is_secret
