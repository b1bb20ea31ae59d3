"""Webhooks, in and out. Mount `relay.webhooks.urls` at /webhooks/ to receive them.

The functions import late, because this package is imported before models can be.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from uuid import UUID

from seawall.config.values import DurationLike

if TYPE_CHECKING:
    from relay.models import Endpoint, Message, Webhook

__all__ = ["disable", "enable", "publish", "received", "rotate_secret", "subscribe", "unsubscribe"]


def received(id: UUID | str) -> "Webhook":
    """The webhook whose id a source's job was given. It has `type`, `json`, `body` and `headers`."""
    from relay.models import Webhook

    return Webhook.objects.get(id=id)


def subscribe(*, owner: str, url: str, types: Iterable[str] = ("*",), description: str = "") -> "Endpoint":
    """Store an endpoint, with a new `secret` for its owner. Bad input raises `relay.Refusal`."""
    from relay.webhooks.sending import endpoints

    return endpoints.create(owner, url, types, description)


def unsubscribe(id: UUID | str) -> bool:
    """Delete an endpoint, and cancel what has not been sent to it. False if there is none."""
    from relay.webhooks.sending import endpoints

    return endpoints.delete(id)


def rotate_secret(id: UUID | str, *, overlap: DurationLike = "1d") -> "Endpoint":
    """Give an endpoint a new `secret`. Until `overlap` has passed, the old one signs too."""
    from relay.webhooks.sending import endpoints

    return endpoints.rotate_secret(id, overlap)


def disable(id: UUID | str) -> "Endpoint":
    from relay.webhooks.sending import endpoints

    return endpoints.disable(id, "The site disabled it.")


def enable(id: UUID | str, *, send_missed: bool = False) -> "Endpoint":
    """With `send_missed`, every message that it has not received is sent again."""
    from relay.webhooks.sending import endpoints

    return endpoints.enable(id, send_missed=send_missed)


def publish(type: str, data: Any, *, owner: str, key: str | None = None) -> "Message":
    """Store a message for each of the owner's endpoints that wants its type, in the caller's transaction.

    A second call with the same owner and `key` returns the first message.
    """
    from relay.webhooks.sending import publishing

    return publishing.publish(type, data, owner, key)
