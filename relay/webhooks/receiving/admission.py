"""Decides what a request to a source gets: a refusal, an answer at once, or storing."""

import re
import threading
import time
from typing import NamedTuple

from relay import events
from relay.config import config
from relay.config.webhooks import Source, matches
from relay.models import Webhook
from relay.webhooks.receiving import signatures
from relay.webhooks.receiving.signatures import Refused, Request
from seawall import problems
from seawall.limits.rates import Log, Rate
from seawall.processes.state import per_process

MAX_HEADERS, MAX_HEADER_LENGTH = 100, 2000

_CREDENTIAL = re.compile(r"cookie|auth|signature|hmac|secret|api-?key|password|(?<!idempotency-)token")


class Answer(NamedTuple):
    status: int
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"
    retry_after: int | None = None

    @property
    def headers(self) -> dict[str, str]:
        headers = {"Content-Type": self.content_type, "X-Content-Type-Options": "nosniff"}
        return headers | ({"Retry-After": str(self.retry_after)} if self.retry_after else {})


def accepted(source: Source) -> Answer:
    """Twilio reads the answer as instructions, and Slack shows any body to the user of a command."""
    return Answer(200, b"<Response/>", "text/xml") if source.verify == "twilio" else Answer(200)


def refusal(name: str, refused: Refused, retry_after: int | None = None) -> Answer:
    events.webhook_refused(source=name, why=refused.code)
    body = problems.document(refused.status, refused.code, str(refused))
    return Answer(refused.status, body, problems.CONTENT_TYPE, retry_after)


def too_large(name: str, source: Source) -> Answer:
    return refusal(name, Refused(413, "too_large", f"A webhook may have {source.max_size} bytes at most."))


def admit(name: str, request: Request) -> Answer | Webhook:
    """Returns the row to store, if there is one."""
    source = config().webhooks.sources[name]
    try:
        verified = signatures.verify(source, request, time.time())
    except Refused as refused:
        return refusal(name, refused)
    if source.verify == "slack" and verified.type == "url_verification":
        return Answer(200, request.filled("{challenge}").encode(errors="replace"))
    if (source.verify, verified.type) == ("github", "ping") or not matches(source.types, verified.type):
        events.webhook_received(source=name, result="ignored")
        return accepted(source)
    # Only verified requests count, so that forged ones cannot use up the provider's rate.
    if wait := _rates().take(name, Rate.read(source.rate)):
        return refusal(name, Refused(429, "rate_limited", "Too many webhooks. Send it again later."), wait)
    own = signatures.scheme_of(source).header
    kept = [(key, it[:MAX_HEADER_LENGTH]) for key, it in request.headers.items() if key != own]
    return Webhook(
        source=name,
        **verified._asdict(),
        order_key=signatures.fitted(request.filled(source.order_key)),
        stored_headers={key: it for key, it in kept[:MAX_HEADERS] if not _CREDENTIAL.search(key)},
        stored_body=request.body,
    )


class _Rates:
    """Each process counts alone, so that no webhook waits for Redis."""

    def __init__(self) -> None:
        self._logs: dict[str, Log] = {}
        self._lock = threading.Lock()

    def take(self, name: str, rate: Rate) -> int:
        """The seconds until there is room, or 0 if this request has been counted."""
        now = time.monotonic()
        with self._lock:
            if rate.room(log := self._logs.get(name, []), now) <= 0:
                return 1 + int(rate.opens_at(log, now) - now)
            self._logs[name] = rate.added(log, now)
        return 0


_rates = per_process(_Rates)
