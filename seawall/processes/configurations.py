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
    """It leaves out the two settings that variables give to some processes only."""
    jobs, server = (
        of.jobs.model_copy(update={"flower_url": None}),
        of.server.model_copy(update={"drain_delay": 0}),
    )
    text = json.dumps(of.model_copy(update={"jobs": jobs, "server": server}), default=_plain)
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
        return dict(value)
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return sorted(value) if isinstance(value, frozenset) else str(value)
