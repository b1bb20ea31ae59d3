"""When a pooled connection is too old, or has been idle for too long, to be used again."""

import math
import re
import time

from outbound.config import Policy

_KEEP_ALIVE_TIMEOUT = re.compile(r'(?<![^,;\s])timeout\s*=\s*"?([0-9]+(?:\.[0-9]+)?)"?(?![^,;\s])', re.I)


def max_idle_for(keep_alive: str) -> float | None:
    """How long a connection may be idle and still be reused, if this `Keep-Alive` header has a timeout.

    The server's timer starts half a round trip before its answer arrives, and the next request needs
    another half. The margin for that is a second, or half of a timeout that is shorter than two.
    """
    timeouts = map(float, _KEEP_ALIVE_TIMEOUT.findall(keep_alive))
    return min((max(timeout - 1, timeout / 2) for timeout in timeouts), default=None)


class ConnectionAge:
    def __init__(self) -> None:
        self._opened_at = self._answered_at = time.monotonic()
        self._max_idle = math.inf  # Until the server announces a timeout.

    def answered(self, keep_alive: str | None) -> None:
        # Idle time counts from here: the server may have sent the whole body, however late it is read.
        self._answered_at = time.monotonic()
        if keep_alive and (max_idle := max_idle_for(keep_alive)) is not None:
            self._max_idle = max_idle

    def is_stale(self, policy: Policy, repeatable: bool) -> bool:
        now = time.monotonic()
        if now - self._opened_at > policy.connection_lifetime:  # A new one sees changes in DNS.
            return True
        # A server may close an idle connection while a request is on its way, and then nobody knows whether
        # the request was read. One that cannot be repeated must allow for a timeout that was not announced.
        idle = now - self._answered_at
        return idle >= self._max_idle or (not repeatable and idle >= policy.max_idle_before_write)
