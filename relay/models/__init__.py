from relay.models.deliveries import (
    PYTHON_CALLER,
    QUEUED,
    RELEASING_KEYS,
    TO_ENDPOINTS,
    Attempt,
    Backlog,
    Delivery,
    Limiter,
    OrderKey,
    Pause,
    Turn,
)
from relay.models.webhooks import Endpoint, Message, Webhook

__all__ = [
    "PYTHON_CALLER",
    "QUEUED",
    "RELEASING_KEYS",
    "TO_ENDPOINTS",
    "Attempt",
    "Backlog",
    "Delivery",
    "Endpoint",
    "Limiter",
    "Message",
    "OrderKey",
    "Pause",
    "Turn",
    "Webhook",
]
