"""`relay.deliver`, which can be imported before Django's models can."""

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from seawall.config.values import DurationLike

if TYPE_CHECKING:
    from relay.models import Delivery


def deliver(
    upstream: str,
    method: str,
    path: str = "",
    *,
    json: Any = None,
    body: bytes | str = b"",
    headers: Mapping[str, str] | None = None,
    key: str | None = None,
    order_key: str | None = None,
    delay: DurationLike | None = None,
    not_before: datetime | None = None,
) -> "Delivery":
    """Store a write in the caller's transaction. It is sent once that has committed.

    A second call with the same upstream and `key` returns the first delivery. `order_key` is shared with
    the upstream's path rules. A write that cannot be stored raises `Refusal`.
    """
    from relay.deliveries.from_python import store

    return store(
        upstream,
        method,
        path,
        json=json,
        body=body,
        headers=headers,
        key=key,
        order_key=order_key,
        delay=delay,
        not_before=not_before,
    )
