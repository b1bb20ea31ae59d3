"""Turns REDIS_URL into the settings of django-redis and of Celery, which each read URLs in their own way."""

from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from redis.connection import parse_url

from project.data_folder import DataFolder
from project.environment import text
from seawall.errors import ConfigError

_SENTINEL = "redis+sentinel://"
_FORMS = (
    "REDIS_URL must look like redis://:password@host:6379/0, rediss://..., unix:///path/to/socket or "
    "redis+sentinel://:password@host:26379,host:26379/name/0. Percent-encode any punctuation in the password."
)


class _Sentinels(NamedTuple):
    login: str  # The primary's user name and password, ending in "@".
    addresses: list[tuple[str, int]]
    name: str
    database: int
    options: dict[str, str]  # For the connections to the sentinels themselves.


def redis_url(data: DataFolder) -> str:
    url = text("REDIS_URL")
    if not url:
        return socket_url(data.redis_socket())
    try:
        _ = _sentinels(url) or parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        raise ConfigError(_FORMS) from None
    return url


def socket_url(socket: Path) -> str:
    return f"unix://{quote(str(socket))}"


def cache(url: str) -> dict[str, Any]:
    """An entry of `CACHES`. For code that uses it directly, a Redis that is down or frozen is a miss."""
    options: dict[str, Any] = {
        "SOCKET_CONNECT_TIMEOUT": 0.25,
        "SOCKET_TIMEOUT": 0.25,
        "IGNORE_EXCEPTIONS": True,
    }
    if found := _sentinels(url):
        url = f"redis://{found.login}{found.name}/{found.database}"
        options |= {
            "CLIENT_CLASS": "django_redis.client.SentinelClient",
            "CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory",
            "SENTINELS": found.addresses,
            "SENTINEL_KWARGS": {**found.options, "socket_timeout": 0.25, "socket_connect_timeout": 0.25},
        }
    return {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": url, "OPTIONS": options}


def broker_url(url: str) -> str:
    """Convert a redis-py URL to Celery's syntax. The URLs of other brokers are returned unchanged."""
    if found := _sentinels(url):
        hosts = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in found.addresses)
        return ";".join(f"sentinel://{found.login}{host}/{found.database}" for host in hosts)
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    if parts.scheme == "unix":
        database_number = f"?virtual_host={query['db']}" if "db" in query else ""
        return f"redis+socket://{parts.netloc}{parts.path}{database_number}"
    if parts.scheme not in ("redis", "rediss"):
        return url
    # kombu accepts only the ssl_ options. Unlike redis-py, it checks no certificate unless it is told to.
    kept = {name: value for name, value in query.items() if name.startswith("ssl_")}
    kept = {"ssl_cert_reqs": "required"} | kept if parts.scheme == "rediss" else {}
    host = parts.netloc
    if "password" in query and "@" not in host:
        host = f"{quote(query.get('username', ''), safe='')}:{quote(query['password'], safe='')}@{host}"
    path = f"/{query['db']}" if "db" in query else parts.path
    return parts._replace(netloc=host, path=path, query=urlencode(kept, safe="/")).geturl()


def broker_options(url: str) -> dict[str, Any]:
    found = _sentinels(url)
    return (
        {"master_name": found.name, "sentinel_kwargs": {**found.options, "socket_timeout": 1}}
        if found
        else {}
    )


def _sentinels(url: str) -> _Sentinels | None:
    if not url.lower().startswith(_SENTINEL):
        return None
    rest, _, query = url[len(_SENTINEL) :].partition("?")
    login, at, rest = rest.rpartition("@")
    hosts, name, *database = rest.rstrip("/").split("/")
    addresses = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    given = dict(parse_qsl(query))
    options = {
        key: given.pop(f"sentinel_{key}") for key in ("username", "password") if f"sentinel_{key}" in given
    }
    number = int(given.pop("db", "/".join(database) or 0))
    if given or not all(it.hostname for it in addresses):
        raise ValueError
    return _Sentinels(
        login + at, [(str(it.hostname), it.port or 26379) for it in addresses], unquote(name), number, options
    )
