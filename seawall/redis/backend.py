"""Builds a django-redis backend like one of the project's, but with Seawall's timeouts."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django.conf import settings
from django.core.cache.backends.redis import RedisCache as DjangoRedisCache
from django.utils.module_loading import import_string
from django_redis.cache import RedisCache
from redis.backoff import NoBackoff
from redis.retry import Retry

from seawall.config.schema import RedisConfig
from seawall.internals.django_redis import unshare_pools

MAX_CONNECTIONS = 2048
_DJANGOS = ("serializer", "pool_class", "parser_class")
_OURS = (
    "socket_timeout",
    "socket_connect_timeout",
    "max_connections",
    "decode_responses",
    "health_check_interval",
    "protocol",
)


def is_configured(config: RedisConfig) -> bool:
    params = settings.CACHES.get(config.alias)
    return params is not None and issubclass(
        import_string(str(params["BACKEND"])), RedisCache | DjangoRedisCache
    )


def private_backend(config: RedisConfig) -> Any:
    """None if the configured entry of `CACHES` is missing or is not a Redis cache."""
    if not is_configured(config):
        return None
    params: Any = settings.CACHES[config.alias]
    options: dict[str, Any] = dict(params.get("OPTIONS", {}))
    if issubclass(import_string(params["BACKEND"]), DjangoRedisCache):  # Its options are those of the pool.
        options = {
            "CONNECTION_POOL_KWARGS": {name: it for name, it in options.items() if name not in _DJANGOS}
        }
    fail_fast = {
        "socket_timeout": config.timeout,
        "socket_connect_timeout": config.timeout,
        "retry": Retry(NoBackoff(), 0),
    }
    pool = options.get("CONNECTION_POOL_KWARGS", {})
    options["CONNECTION_POOL_KWARGS"] = {
        **{name: value for name, value in pool.items() if not name.startswith("retry")},
        **fail_fast,
        "max_connections": MAX_CONNECTIONS,
        "decode_responses": False,
        "health_check_interval": 0,
        "protocol": 2,
    }
    if "SENTINELS" in options:
        options["SENTINEL_KWARGS"] = {**(options.get("SENTINEL_KWARGS") or {}), **fail_fast}
    options["IGNORE_EXCEPTIONS"] = False
    # The first server is the primary. redis-py lets a URL's query override the options above.
    location = params["LOCATION"]
    servers = re.split(r"[;,](?=\w+://)", location) if isinstance(location, str) else location
    url, _, query = servers[0].partition("?")
    kept = [(name, it) for name, it in parse_qsl(query) if name not in _OURS and not name.startswith("retry")]
    backend = RedisCache(
        f"{url}?{urlencode(kept)}" if kept else url, {"OPTIONS": options, "KEY_FUNCTION": _unchanged}
    )
    unshare_pools(backend)  # Otherwise it would get the project's pool, with the project's timeouts.
    return backend


def key_prefix(config: RedisConfig) -> str:
    """Sites that share a Redis are kept apart by their cache's `KEY_PREFIX`."""
    site = settings.CACHES.get(config.alias, {}).get("KEY_PREFIX")
    return f"seawall:{site}:" if site else "seawall:"


def _unchanged(key: str, prefix: str, version: int) -> str:
    return key
