"""Why the relay refuses a request. Each is answered as a problem document."""

import math

from rest_framework.exceptions import APIException

from seawall.errors import SeawallError, Unavailable
from seawall.http import idempotency_keys


class Refusal(SeawallError, APIException, ValueError):
    """Nothing was stored or sent. The message says what to change."""

    status_code = 400


class UnknownUpstream(Refusal):
    status_code = 404
    default_code = "unknown_upstream"
    default_detail = (
        "No upstream of this name is open to you. "
        "Its [upstreams.NAME.relay] table must list your user or one of your groups in `callers`."
    )


class NotAllowed(Refusal):
    status_code = 403
    default_code = "not_allowed"
    default_detail = (
        "You may call this upstream, but not with this method on this path. "
        "See your `methods` and `paths` in its `callers`."
    )


class MethodNotAllowed(Refusal):
    status_code = 405
    default_code = "method_not_allowed"


class TooManyRequests(Refusal):
    status_code = 429
    default_code = "rate_limited"

    def __init__(self, rate: str, wait: float) -> None:
        super().__init__(f"You may send {rate} requests to this upstream. Try again later.")
        self.wait = max(1, math.ceil(wait))  # DRF sends this as Retry-After.


class BacklogFull(Refusal, Unavailable):
    """The upstream has `delivery.max_backlog` pending deliveries. Uncaught in a view, this gives 503."""

    status_code = 503
    default_code = code = "backlog_full"
    wait = retry_after = 30


class BadTarget(Refusal):
    default_code = "bad_path"


class TargetTooLong(Refusal):
    status_code = 414
    default_code = "path_too_long"


class BadHeader(Refusal):
    default_code = "bad_header"


class UnmappedURL(Refusal):
    default_code = "unmapped_url"


class BadOrderKey(Refusal):
    default_code = "bad_order_key"


class BadKey(Refusal):
    default_code = idempotency_keys.INVALID
    default_detail = idempotency_keys.RULE


class IncompleteBody(Refusal):
    default_code = "incomplete_body"
    default_detail = "The body did not arrive whole. Nothing was stored."


class LengthRequired(Refusal):
    status_code = 411
    default_code = "length_required"
    default_detail = "This server cannot read a chunked body. Send Content-Length."


class BodyTooLarge(Refusal):
    status_code = 413
    default_code = "body_too_large"


class KeyReused(Refusal):
    """The idempotency key already belongs to another write."""

    status_code = 422
    default_code = idempotency_keys.REUSED
    default_detail = "You have used this Idempotency-Key for a different request. Send a new key."
