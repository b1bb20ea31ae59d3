"""The Redis of a site: the one at REDIS_URL, or a private one in the data folder."""

from contextlib import suppress
from pathlib import Path

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from project import programs, redis_urls
from project.data_folder import DataFolder
from project.errors import LaunchError
from project.launcher import console
from project.launcher.child import Child
from seawall.config.schema import RedisConfig
from seawall.redis.backend import private_backend

# This Redis never saves and has no TCP port, so these warnings do not apply to it.
_NOISE = (
    "Memory overcommit",
    "overcommit_memory",
    "does not require authentication",
    "scheduling shutdown",
    "ready to exit",
)


def private_redis(data: DataFolder) -> Child:
    executable = programs.ensure(programs.REDIS, data.file("tools"), console.say)
    socket = data.redis_socket()
    with suppress(RedisError), _client(redis_urls.socket_url(socket)) as leftover:
        leftover.shutdown(nosave=True)  # We hold the folder's lock, so any Redis on this socket is an orphan.
    return on_socket(executable, socket)


def on_socket(executable: Path, socket: Path) -> Child:
    url = redis_urls.socket_url(socket)
    options = {
        "port": "0",
        "unixsocket": str(socket),
        "unixsocketperm": "600",
        "dir": str(socket.parent),
        "save": "",  # The database has all durable data, and a restored cache would miss invalidations.
        "maxmemory": "256mb",
        "maxmemory-policy": "volatile-lru",  # Celery's queues have no expiry, so they are never evicted.
        "loglevel": "warning",
    }
    arguments = [word for name, value in options.items() for word in (f"--{name}", value)]
    return Child("redis", [str(executable), *arguments], probe=lambda: _failure(url) is None, hidden=_NOISE)


def check_redis() -> None:
    try:
        private_backend(RedisConfig(timeout=2)).client.get_client().ping()
    except RedisError as failure:
        raise LaunchError(
            f"Cannot use the Redis at REDIS_URL: {str(failure).rstrip('.')}. Unset it to get a private Redis."
        ) from None


def _failure(url: str) -> RedisError | None:
    try:
        with _client(url) as client:
            client.ping()
    except RedisError as error:
        return error
    return None


def _client(url: str) -> Redis:
    return Redis.from_url(
        url, socket_timeout=2, socket_connect_timeout=2, retry=Retry(NoBackoff(), 0), protocol=2
    )
