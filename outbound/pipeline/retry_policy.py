"""When a failed attempt may be repeated, and after how long."""

import re
import threading
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from requests import PreparedRequest, Response
from requests.exceptions import UnrewindableBodyError
from requests.utils import rewind_body

from outbound.config import RetryConfig
from outbound.errors import AttemptTimeout, CertificateRejected, ConnectionFailed, TokenUnavailable

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
MAX_RETRY_AFTER = 3600.0  # The longest that one answer holds back later calls.

_SECONDS = re.compile(r"([0-9]{1,16}(?:\.[0-9]+)?) ?s?(?: *,.*)?")
# Some servers send a Unix time in place of a delay. No real delay is thirty years long.
_A_UNIX_TIME = 1e9


_CREDENTIALS_REFUSED = (401, 403)


def is_error(status: int) -> bool:
    """Whether operators should hear of this status, although the circuit breaker may not count it."""
    return is_failure(status) or status in _CREDENTIALS_REFUSED


def is_failure(status: int) -> bool:
    """Whether a status speaks against the upstream's health."""
    return status >= 500 or status in (408, 429)


def is_transient(error: BaseException) -> bool:
    if isinstance(error, TokenUnavailable):
        return error.transient
    return isinstance(error, ConnectionFailed | AttemptTimeout) and not isinstance(error, CertificateRejected)


def may_repeat(retry: RetryConfig, method: str, *, sent: bool, key_honoured: bool) -> bool:
    """Whether another attempt cannot make the upstream act twice."""
    return not sent or key_honoured or method in retry.methods


def is_in_memory(body: object) -> bool:
    return body is None or isinstance(body, bytes | bytearray | str)


def can_resend(request: PreparedRequest) -> bool:
    """Whether the body is in memory, or is a file whose start requests has noted."""
    return is_in_memory(request.body) or isinstance(getattr(request, "_body_position", None), int)


def rewound(request: PreparedRequest) -> bool:
    """Get the body ready to be sent again, and return whether that was possible."""
    if is_in_memory(request.body):
        return True
    try:
        rewind_body(request)
    except UnrewindableBodyError:
        return False
    return True


def retry_after(response: Response) -> float | None:
    """The seconds that the response's `Retry-After` asks for, or None if it has no readable one."""
    value = response.headers.get("Retry-After", "").strip()
    if match := _SECONDS.fullmatch(value):
        if (number := float(match[1])) < _A_UNIX_TIME:
            return number
        moment: float | None = number / 1000 if number > 1000 * _A_UNIX_TIME else number
    else:
        moment = _http_date(value)
    if moment is None:
        return None
    # Measured on the server's own clock, where it gives it, so that skew does not matter.
    return max(0.0, moment - (_http_date(response.headers.get("Date", "")) or time.time()))


def _http_date(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text) if text[4:5] == "-" else parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class RetryBudget:
    """Lets retries add only a share to the calls made, so that they cannot multiply an outage.

    A reserve, refilled with time, keeps a quiet process able to retry.
    """

    RESERVE = 100
    REFILL_PER_SECOND = 10

    def __init__(self) -> None:
        self._balance = float(self.RESERVE)
        self._refilled_at: float | None = None
        self._lock = threading.Lock()

    def earn(self, share: float) -> None:
        with self._lock:
            self._balance = min(self.RESERVE, self._balance + share)

    def spend(self, now: float) -> bool:
        with self._lock:
            idle = 0.0 if self._refilled_at is None else max(0.0, now - self._refilled_at)
            self._balance = min(self.RESERVE, self._balance + idle * self.REFILL_PER_SECOND)
            self._refilled_at = now
            if self._balance < 1:
                return False
            self._balance -= 1
            return True
