"""Finds an upstream's secrets in text that the upstream or a library wrote."""

import logging
import re
from urllib.parse import quote, quote_plus, unquote_plus, urlsplit

from outbound.upstream.addresses import Addresses
from outbound.wire import socket_handle

REDACTED = "REDACTED"
MIN_SECRET_LENGTH = 8  # A shorter value, such as "json" or "eu", is more often an ordinary word.
MAX_TOKENS = 4  # Calls that are in flight may still carry an earlier token.

_NOT_SECRET = re.compile(r"accept(-.*)?|content-.*|user-agent", re.IGNORECASE)
# A success repeats values such as a version or a shop's name, and callers need them. So it loses only
# credentials, which are told by their setting's name or by looking random.
_CREDENTIAL = re.compile(
    r"auth(?!or\b)|key|token|secret|pass|sig|credential|session|cookie|appid", re.IGNORECASE
)
_IDENTIFIER = re.compile(
    r"version|beta|account|organi[sz]ation|project|tenant|workspace|[-_]id$", re.IGNORECASE
)
_RANDOM = re.compile(r"(?![0-9a-f]{8}-[0-9a-f]{4}-)(?=.*\d)(?=.*[a-z]).{20,}", re.IGNORECASE)
MIN_LENGTH_IN_DATA = 16  # A shorter value may be in a success's body for another reason.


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
        self._values = [value for _, value in named]
        self._credentials = [value for name, value in named if _is_credential(name, value)]
        self._hidden_bases = {
            it.base.removesuffix("/"): addresses.base.removesuffix("/")
            for it in addresses.all
            if it.is_secret
        }
        for url in map(urlsplit, self._hidden_bases):
            self._values += [url.netloc, str(url.hostname), url.path]
        self._tokens: list[str] = []
        self._collect()

    def add_token(self, token: str) -> None:
        self._tokens = [*(it for it in self._tokens if it != token), token][-MAX_TOKENS:]
        self._collect()

    def _collect(self) -> None:
        credentials = self._credentials + self._tokens
        paths = [urlsplit(base).path for base in self._hidden_bases]
        self.in_errors = _replacements(self._values + self._tokens)
        self._in_headers = self._hidden_bases | _replacements(credentials + paths)
        in_data = self.in_links | _replacements([it for it in credentials if len(it) >= MIN_LENGTH_IN_DATA])
        self._in_bodies = [_encoded(each) for each in (self.in_errors, in_data, self.in_links)]

    def redact_header(self, value: str, status: int) -> str:
        for secret, shown in (self.in_errors if status >= 400 else self._in_headers).items():
            value = value.replace(secret, shown)
        return value

    def redact(self, text: str) -> str:
        for secret in self.in_errors:
            text = text.replace(secret, REDACTED)
        return text

    def in_body(self, status: int, *, is_data: bool = True) -> dict[bytes, bytes]:
        """What to replace in a response's body. In a file that is no error, only links are changed."""
        in_errors, in_data, in_files = self._in_bodies
        return in_errors if status >= 400 else in_data if is_data else in_files

    def redact_body(self, body: bytes, status: int) -> bytes:
        for secret, replacement in self.in_body(status).items():
            body = body.replace(secret, replacement)
        return body


def _is_credential(name: str, value: str) -> bool:
    return bool(_CREDENTIAL.search(name) or (_RANDOM.match(value) and not _IDENTIFIER.search(name)))


def _encoded(found: dict[str, str]) -> dict[bytes, bytes]:
    return {secret.encode(): found[secret].encode() for secret in sorted(found, key=len, reverse=True)}


def _replacements(values: list[str]) -> dict[str, str]:
    """The longest comes first, since it may contain a shorter one."""
    spellings = {it for value in values if len(value) >= MIN_SECRET_LENGTH for it in _spellings(value)}
    return dict.fromkeys(sorted(spellings, key=len, reverse=True), REDACTED)


def _spellings(value: str) -> set[str]:
    quoted = {quote(value, safe=""), quote(value), quote_plus(value)}
    in_lower_case = {re.sub("%..", lambda escape: escape[0].lower(), it) for it in quoted}
    return {value, value.replace("/", "\\/"), *quoted, *in_lower_case}


def hide_urls_from_urllib3_logs() -> None:
    """urllib3 logs each request's URL at DEBUG, and at WARNING if the response's headers are malformed."""
    for name in ("urllib3.connection", "urllib3.connectionpool", "urllib3.response"):
        logging.getLogger(name).addFilter(_has_no_secret)


def _has_no_secret(record: logging.LogRecord) -> bool:
    handle = socket_handle.current.get(None)
    return handle is None or not handle.url_is_secret
