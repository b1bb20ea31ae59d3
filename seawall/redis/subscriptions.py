"""Messages from other processes over one pub/sub connection, with a bound on how late they can be.

Pub/sub drops what is published while a subscriber reconnects, and is silent about a frozen server. So
the subscription is pinged. Redis answers in order: when a ping comes back, everything published before
it was sent has been received.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from redis.exceptions import NoPermissionError, RedisError, TimeoutError

from seawall.config import config
from seawall.processes.state import per_process, start_thread
from seawall.redis.client import PROBE_EVERY, RedisDown, redis_client

logger = logging.getLogger("seawall.redis")

RETRY_FORBIDDEN_AFTER = 5.0
FORBIDDEN = "This Redis user may not use channels, so processes share no cache. Add `&seawall:*` to its ACL."


@dataclass(frozen=True)
class _Subscriber:
    on_message: Callable[[bytes], None]
    on_gap: Callable[[], None]


class PubSub:
    """A message is a topic, a space and a payload, published on `channel`."""

    def __init__(self) -> None:
        self._redis = redis_client()
        self._settings = config().redis
        client = self._redis.client
        # Channels, unlike keys, are shared by all the databases of a server.
        database = client.connection_pool.connection_kwargs.get("db", 0) if client else 0
        self.channel = f"{self._redis.prefix}news:{database}"
        # Until this time, every message published more than `news_within` ago has been received. It is
        # infinite while Redis is down, because no messages can be waiting then.
        self.current_until = 0.0 if client else math.inf
        self._subscribers: dict[bytes, _Subscriber] = {}
        self.forbidden = False  # Redis's ACL does not allow the channel.
        self._tried = threading.Event()
        self._closed = threading.Event()
        if client is None:
            self._tried.set()
        else:
            start_thread("pubsub", self._run)

    def subscribe(self, topic: str, on_message: Callable[[bytes], None], on_gap: Callable[[], None]) -> None:
        """`on_gap` means that messages may have been missed. Both run on the pub/sub thread, so be quick.

        The first call in a process waits for the connection, for one Redis timeout at most.
        """
        self._subscribers[topic.encode()] = _Subscriber(on_message, on_gap)
        self.wait_for_first_try()

    def wait_for_first_try(self) -> None:
        if self._redis.up:
            self._tried.wait(self._settings.timeout * 1.2)

    def publish(self, topic: str, payload: bytes) -> None:
        """Tell every process, this one included. Raises `RedisDown`."""
        self._redis.call(lambda client: client.publish(self.channel, topic.encode() + b" " + payload))

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not (self._closed.is_set() or self._redis.closed.is_set()):
            with suppress(RedisDown):
                self._listen(self._redis.call(lambda client: client.connection_pool.get_connection()))
            self.current_until = 0.0 if self._redis.up else math.inf
            self._tried.set()
            self._closed.wait(RETRY_FORBIDDEN_AFTER if self.forbidden else PROBE_EVERY / 2)

    def _listen(self, connection: Any) -> None:
        try:
            connection.send_command("SUBSCRIBE", self.channel)
            connection.read_response()
            self.current_until, self.forbidden = 0.0, False
            for subscriber in list(self._subscribers.values()):
                self._deliver(subscriber.on_gap)
            while not self._closed.is_set():
                self._ping(connection)
        except NoPermissionError:
            if not self.forbidden:
                logger.warning(FORBIDDEN)
            self.forbidden = True
        except TimeoutError as error:
            self._redis.report_loss(error)
        except (RedisError, OSError):
            pass  # Only this connection may have failed. The next attempt to connect will show.
        finally:
            connection.disconnect()
            assert self._redis.client is not None
            self._redis.client.connection_pool.release(connection)

    def _ping(self, connection: Any) -> None:
        sent = time.monotonic()
        connection.send_command("PING")
        while self._read(connection) != b"pong":
            pass
        self.current_until = sent + self._settings.news_within
        self._tried.set()
        next_ping = sent + self._settings.news_within / 3
        while (wait := next_ping - time.monotonic()) > 0 and connection.can_read(wait):
            self._read(connection)

    def _read(self, connection: Any) -> bytes:
        kind, *rest = connection.read_response()
        if kind == b"message":
            topic, _, payload = rest[1].partition(b" ")
            if subscriber := self._subscribers.get(topic):
                self._deliver(subscriber.on_message, payload)
        return bytes(kind)

    def _deliver(self, receive: Callable[..., None], *payload: bytes) -> None:
        try:
            receive(*payload)
        except Exception:
            logger.exception("Could not handle a message from another process")


pubsub = per_process(PubSub)
