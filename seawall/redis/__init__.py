"""Seawall's Redis client, with short timeouts, a circuit breaker and pub/sub."""

from seawall.redis.client import RedisClient, RedisDown, Script, redis_client
from seawall.redis.subscriptions import PubSub, pubsub

__all__ = ["PubSub", "RedisClient", "RedisDown", "Script", "pubsub", "redis_client"]
