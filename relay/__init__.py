"""Cached reads and durable deliveries to the upstreams that the configuration declares.

Mount `relay.urls` at /relay/ and `relay.api.urls` at /api/v1/. Python code calls `deliver` and `webhooks`.
"""

from relay import webhooks
from relay.deliveries.deliver import deliver
from relay.errors import BacklogFull, KeyReused, Refusal

__all__ = ["BacklogFull", "KeyReused", "Refusal", "deliver", "webhooks"]
