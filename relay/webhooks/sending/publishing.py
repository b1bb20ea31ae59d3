"""Stores a message, and a delivery of it for each endpoint that wants it."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.core.serializers.json import DjangoJSONEncoder
from django.db import transaction
from django.db.models.functions import Now

from jobs.sql import batches, rows
from relay import events
from relay.config import config
from relay.config.webhooks import matches
from relay.deliveries import wakeups
from relay.deliveries.states import State
from relay.errors import BodyTooLarge, KeyReused, Refusal
from relay.models import TO_ENDPOINTS, Delivery, Endpoint, Message
from relay.webhooks.sending import endpoints
from seawall.ids import new_id
from seawall.telemetry import traces

TEST_TYPE = "endpoint.test"
MAX_LOST_ATTEMPTS = 1_000_000  # A rescue counts against `retries`, but only time ends a message.

_NOW: Any = Now()


def publish(type: str, data: Any, owner: str, key: str | None = None) -> Message:
    message = _message(type, data, endpoints.text("owner", owner))
    message.key = "" if key is None else endpoints.text("key", key)
    owned = (
        Endpoint.objects.filter(owner=message.owner)
        .order_by()
        .values_list("id", "stored_types", "disabled_at")
    )
    wanted = [(id, not disabled) for id, types, disabled in owned if matches(types.split(), message.type)]
    if _store(message, wanted):
        return message
    # The exclusion is the condition of the key's index.
    earlier = Message.objects.exclude(key="").filter(key=message.key, owner=message.owner).first()
    if earlier is None:  # It has been pruned just now.
        return publish(type, data, owner, key)
    if earlier.digest != message.digest:
        raise KeyReused("This key belongs to a message with another type or other data.")
    return earlier


def send_test(endpoint: Endpoint) -> Message:
    """To this endpoint alone, whatever types it wants."""
    message = _message(TEST_TYPE, {"endpoint": str(endpoint.id)}, endpoint.owner)
    _store(message, [(endpoint.id, endpoint.is_enabled)])
    return message


def _message(type: str, data: Any, owner: str) -> Message:
    if not (isinstance(type, str) and re.fullmatch(r"[\w.:/-]{1,200}", type.strip(), re.ASCII)):
        raise Refusal('`type` must be up to 200 letters, digits and . : / _ -, such as "invoice.paid".')
    message = Message(owner=owner, type=type.strip())
    try:
        text = json.dumps(data, cls=DjangoJSONEncoder, allow_nan=False, separators=(",", ":"))
        comparable = json.dumps([message.type, json.loads(text)], sort_keys=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise Refusal(f"`data` cannot be written as JSON: {error}.") from None
    if len(text) > config().webhooks.endpoints.max_size:
        raise BodyTooLarge("`data` is larger than webhooks.endpoints.max_size.")
    message.digest = hashlib.sha256(comparable.encode()).hexdigest()
    timestamp = message.created_at.isoformat().replace("+00:00", "Z")
    message.body = f'{{"type":"{message.type}","timestamp":"{timestamp}","data":{text}}}'.encode()
    return message


@transaction.atomic
def _store(message: Message, wanted: Sequence[tuple[UUID, bool]]) -> bool:
    """False if its key is taken. A disabled endpoint's delivery is stored as failed, to be sent later."""
    message.endpoint_count = len(wanted)
    if not batches.insert([message]):
        return False
    message.is_new = True
    disabled = set() if all(enabled for _, enabled in wanted) else _keep_disabled(message.owner)
    for is_enabled in (True, False):
        like = Delivery(
            upstream=TO_ENDPOINTS,
            message_id=message.id,
            caller_name=TO_ENDPOINTS,
            method="POST",
            target=message.type,
            body=b"",
            trace=traces.saved(),
            queue=config().webhooks.endpoints.queue,
            retries=MAX_LOST_ATTEMPTS,
            run_at=_NOW if is_enabled else None,
            finished_at=None if is_enabled else _NOW,
            state=State.PENDING if is_enabled else State.FAILED,
            detail="" if is_enabled else endpoints.DISABLED,
        )
        ids = [[new_id(), id] for id, _ in wanted if (id not in disabled) == is_enabled]
        batches.insert_copies(like, ["id", "endpoint_id"], ids)
    transaction.on_commit(lambda: events.published(id=str(message.id), count=len(wanted)))
    if wanted:
        transaction.on_commit(wakeups.send)
    return True


def _keep_disabled(owner: str) -> set[UUID]:
    """Enabling one of these now waits for the commit, and so finds the message among those it missed."""
    sql = f"SELECT id FROM {Endpoint._meta.db_table} WHERE owner = %s AND disabled_at IS NOT NULL ORDER BY id"
    return {rows.as_uuid(id) for (id,) in rows.fetch(f"{sql} {rows.locking('FOR SHARE')}", [owner])}
