"""The id that a request shares with its log lines, the jobs that it enqueues and the calls that they make."""

import os
import random
import re
from contextvars import ContextVar

HEADER = "X-Request-ID"

current: ContextVar[str] = ContextVar("seawall_request_id", default="")

# Nothing that would need escaping in a log line or a header.
_USABLE = re.compile(r"[A-Za-z0-9._:=+/@-]{1,128}")

# An id is no secret. This generator is private so that an application's `random.seed` cannot repeat ids.
_random = random.Random()
os.register_at_fork(after_in_child=_random.seed)


def request_id() -> str:
    """The id of the request or job that is running, or "" outside both."""
    return current.get()


def adopt(offered: str | None) -> str:
    """The id that a client or a proxy sent, if it is usable, or else a new one."""
    if offered and _USABLE.fullmatch(offered := offered.strip()):
        return offered
    return _random.randbytes(16).hex()
