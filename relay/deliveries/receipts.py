"""Stores a caller's write, and answers with a 202 or, if the caller waits, with the upstream's response."""

import json
import math
from functools import lru_cache
from uuid import UUID

from django.conf import settings
from django.urls import get_script_prefix, get_urlconf, reverse
from django.utils import timezone

from relay.admission.request import Incoming
from relay.deliveries import intake, ordering, prefer_wait
from relay.deliveries.fingerprints import Write
from relay.deliveries.timing import requested_time
from relay.errors import BadHeader
from relay.messages import headers
from relay.messages.responses import UpstreamResponse
from seawall.cancellation import interrupts
from seawall.cancellation.io_modes import SYNC, IOMode

_ANY_ID = str(UUID(int=0))


async def accept(request: Incoming, sent: bytes, body: bytes, io: IOMode) -> UpstreamResponse:
    """`sent` is the body as it came, and `body` is what the upstream is to get."""
    if "authorization" in request.forwarded:
        raise BadHeader(
            "A stored write cannot keep an Authorization header. Set it in the upstream's `headers`."
        )
    key, wait = headers.idempotency_key(request.sent), prefer_wait.requested_wait(request.sent)
    order_key = request.sent.get("seawall-order-key")
    write = Write(
        method=request.method,
        target=request.target,
        headers=headers.without_wait(request.forwarded),
        body=sent,
        when=requested_time(request.sent, timezone.now()),
        order_key="" if order_key is None else ordering.checked(order_key),
    )
    submission = intake.prepare(request.route, request.access.user, write, key, body)
    # A caller that is told "timed out" sends the write again. So from here on the task is never cancelled.
    # The deadline can still end a wait below, but only one that can then give a correct answer.
    interrupts.hold_back()
    delivery, is_new = intake.accept(submission) if io is SYNC else await intake.accept_in_group(submission)
    id = str(delivery.id)
    own = {"seawall-delivery": id} | ({} if is_new else {"idempotent-replayed": "true"})
    waits = wait and prefer_wait.can_end_within(delivery, wait)
    if waits and (final := await prefer_wait.wait_for_response(delivery, wait, io)):
        status, received, answer = request.with_relay_urls(final)
        own["preference-applied"] = f"wait={math.ceil(wait)}"
        return UpstreamResponse(status, received | own, answer)
    receipt = json.dumps({"id": id, "state": delivery.state}, separators=(",", ":")).encode()
    status_url = request.script_prefix + _status_path(get_urlconf(settings.ROOT_URLCONF)).replace(_ANY_ID, id)
    return UpstreamResponse(202, own | {"content-type": "application/json", "location": status_url}, receipt)


@lru_cache(maxsize=16)
def _status_path(urlconf: str) -> str:
    url = reverse("seawall_relay_api:delivery-detail", urlconf, args=[_ANY_ID])
    return url.removeprefix(get_script_prefix())
