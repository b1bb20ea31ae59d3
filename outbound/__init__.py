"""Calls to other services: pooled, bounded in time, retried when that is safe, behind a breaker."""

from outbound.clients.factory import adapter, async_transport, session, transport
from outbound.errors import (
    AttemptTimeout,
    CircuitOpen,
    ConnectionFailed,
    NotPublic,
    Overloaded,
    RateLimited,
    ResponseTooLarge,
    TokenUnavailable,
    TotalTimeout,
    UnknownUpstream,
    UpstreamError,
    may_have_reached,
)
from outbound.pipeline.call import AsyncSend, Call, Send
from outbound.pipeline.retry_policy import retry_after

__all__ = [
    "AsyncSend",
    "AttemptTimeout",
    "Call",
    "CircuitOpen",
    "ConnectionFailed",
    "NotPublic",
    "Overloaded",
    "RateLimited",
    "ResponseTooLarge",
    "Send",
    "TokenUnavailable",
    "TotalTimeout",
    "UnknownUpstream",
    "UpstreamError",
    "adapter",
    "async_transport",
    "may_have_reached",
    "retry_after",
    "session",
    "transport",
]
