"""Sends a webhook when a delivery ends. The webhook is itself a delivery."""

import json
from collections.abc import Mapping
from datetime import datetime

from relay.deliveries import intake, ordering
from relay.deliveries.fingerprints import Write
from relay.models import Delivery
from relay.routes import find_route
from seawall.identities import Identity

_CALLER = Identity(None, "(relay.notify)", frozenset(), operator=False)  # No user can have this name.


def announce(ended: Delivery) -> None:
    """Call this in the transaction that ends the delivery. A notification never triggers another."""
    route = find_route(ended.upstream)
    notify = route.relay.delivery.notify if route else None
    if notify is None or ended.state not in notify.on or ended.caller_name == _CALLER.name:
        return
    assert ended.finished_at is not None
    facts = {
        "id": str(ended.id),
        "state": ended.state,
        "upstream": ended.upstream,
        "method": ended.method,
        "path": ended.target.partition("?")[0],  # A query may hold a secret.
        "caller": ended.caller_name,
        "idempotency_key": ended.idempotency_key,
        "detail": ended.detail,
        "in_doubt": ended.in_doubt,
        "attempt_count": ended.attempt_count,
        "response_status": ended.response_status,
    }
    send(notify.upstream, notify.path, f"delivery.{ended.state}", ended.finished_at, facts)


def send(upstream: str, path: str, type: str, at: datetime, facts: Mapping[str, object]) -> None:
    receiver = find_route(upstream)
    assert receiver is not None, "The configuration has checked it."
    body = json.dumps({"type": type, "timestamp": at.isoformat(), "data": facts}).encode()
    write = Write("POST", path, {"content-type": "application/json"}, body)
    # Bypass `max_backlog` and order keys, so that neither can keep the outcome from being recorded.
    intake.store([intake.prepare(receiver, _CALLER, write)._replace(order_keys=ordering.Keys())])
