"""Seawall's own way to Redis: quick to give up, and quick to notice that Redis is back."""

from seawall.redis.client import RedisClient, RedisDown, Script, redis_client
from seawall.redis.subscriptions import PubSub, pubsub

__all__ = ["PubSub", "RedisClient", "RedisDown", "Script", "pubsub", "redis_client"]
