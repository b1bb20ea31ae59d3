"""Which configuration each running process has. It is kept in Redis, so it costs web processes no SQL."""

import hashlib
import json
import os
import socket
import time
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel, SecretStr

from seawall.config import Config, config
from seawall.processes.state import start_thread
from seawall.redis import RedisDown, Script, redis_client

ANNOUNCE_EVERY = 3.0
PRESENT_FOR = 10
_PER_PROCESS = ("flower_url", "drain_delay")  # Variables give these settings to some processes only.

# A sorted set of processes by the time of their latest announcement, on Redis's clock.
_ANNOUNCE = Script(f"""
local now = redis.call('TIME')[1]
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - {PRESENT_FOR})
if ARGV[1] then return redis.call('ZADD', KEYS[1], now, ARGV[1]) end
return redis.call('ZRANGE', KEYS[1], 0, -1)
""")
_announced: dict[int, str] = {}  # By process id, since a fork inherits it.


class Running(NamedTuple):
    role: str
    host: str
    pid: int
    digest: str


def digest(of: Config) -> str:
    text = json.dumps(of, default=_plain, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def keep_announcing(role: str) -> None:
    def announce() -> None:
        while member := _announced.get(os.getpid()):
            with suppress(RedisDown):
                redis_client().run(_ANNOUNCE, [_key()], [member])
            time.sleep(ANNOUNCE_EVERY)

    if os.getpid() not in _announced:
        _announced[os.getpid()] = json.dumps(
            Running(role, socket.gethostname(), os.getpid(), digest(config()))
        )
        start_thread("configuration", announce)


def withdraw() -> None:
    if member := _announced.pop(os.getpid(), None):
        with suppress(RedisDown):
            redis_client().call(lambda client: client.zrem(_key(), member))


def running() -> list[Running]:
    """Raises `RedisDown`."""
    return sorted(Running(*json.loads(member)) for member in redis_client().run(_ANNOUNCE, [_key()]))


def _key() -> str:
    return f"{redis_client().prefix}configurations:1"


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return {name: each for name, each in value if name not in _PER_PROCESS}
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return sorted(value) if isinstance(value, frozenset) else str(value)
