"""Commands to Redis, behind a breaker, so that an outage costs one short timeout and no more."""

import asyncio
import hashlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from redis import Redis
from redis.exceptions import ConnectionError, NoScriptError, ReadOnlyError, RedisError, ResponseError
from redis.lock import Lock

from seawall.cancellation.io_modes import AsyncMode, IOMode
from seawall.config import config
from seawall.errors import SeawallError
from seawall.processes.state import per_process, start_thread
from seawall.redis.backend import key_prefix, private_backend
from seawall.redis.pipeline import Pipeline, Unanswered, socket_of
from seawall.telemetry.events import Event

T = TypeVar("T")
Argument = str | bytes | int | float

PROBE_EVERY = 0.1

lost = Event("redis.lost", "Redis does not answer ({error}); carrying on without it", logging.WARNING)
recovered = Event("redis.recovered", "Redis answers again")
refused = Event("redis.refused", "Redis refused a command: {error}", logging.WARNING)


class RedisDown(SeawallError):
    """Redis did not do what was asked, or did it without saying so: a timed-out write can still land."""


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest().encode()


class RedisClient:
    """After one failure every call raises `RedisDown` at once, until a background probe is answered."""

    def __init__(self) -> None:
        settings = config().redis
        self.prefix = key_prefix(settings)
        self._backend = private_backend(settings)
        self.client: Redis | None = self._backend.client.get_client() if self._backend else None
        self.up = self.client is not None
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._idle: list[Any] = []
        self._pipelines: dict[asyncio.AbstractEventLoop, Pipeline] = {}
        self._next_log_at = 0.0

    def call(self, command: Callable[[Redis], T]) -> T:
        if self.client is None or not self.up:
            raise self._down()
        try:
            return command(self.client)
        except (RedisError, OSError) as error:
            if isinstance(error, ResponseError) and not isinstance(error, ReadOnlyError):
                # Redis may be out of memory, for example. Other commands still work.
                self._log_refusal(error)
            else:
                self.report_loss(error)
            raise RedisDown(f"Redis failed: {error}") from error

    def run(self, script: Script, keys: Sequence[str], arguments: Sequence[Argument] = ()) -> Any:
        """Run a script. It may run twice if a connection breaks, so it must be safe to repeat."""
        return self.call(lambda client: self._evaluate(client, script, (len(keys), *keys, *arguments)))

    async def run_in(
        self, mode: IOMode, script: Script, keys: Sequence[str], arguments: Sequence[Argument] = ()
    ) -> Any:
        """`run` in either mode. An event loop sends the script itself, if there is an open connection."""
        if not self.up:
            raise self._down()
        if not isinstance(mode, AsyncMode):
            return self.run(script, keys, arguments)
        if pipeline := self._pipeline():
            try:
                return await pipeline.send(_pack((b"EVALSHA", script.sha, len(keys), *keys, *arguments)))
            except Unanswered:
                pass  # `run` connects again, loads the script or reports the error.
            except RedisError as error:
                self.report_loss(error)
                raise RedisDown(f"Redis failed: {error}") from error
        return await mode.io(self.run, script, keys, arguments)

    def lock(self, key: str, lease: float) -> Lock:
        """A django-redis lock that any thread may renew or release. Use its methods inside `call`."""
        lock: Lock = self._backend.lock(key, timeout=lease, thread_local=False)
        return lock

    def report_loss(self, error: Exception) -> None:
        with self._lock:
            if not self.up or self.closed.is_set():
                return
            self.up = False
        lost(error=type(error).__name__)
        start_thread("redis-probe", self._probe)

    def close(self) -> None:
        self.closed.set()
        self.up = False
        if self.client is not None:
            self._disconnect()

    def _down(self) -> RedisDown:
        return RedisDown("Redis does not answer." if self.client else "No django-redis cache is configured.")

    def _pipeline(self) -> Pipeline | None:
        """The running loop's pipeline. None if it has none, and no open connection is idle."""
        loop = asyncio.get_running_loop()
        if pipeline := self._pipelines.get(loop):
            return pipeline
        for other in list(self._pipelines):
            # A loop that was closed while replies were due has left them on its connection.
            if other.is_closed() and (left := self._pipelines.pop(other, None)):
                left.connection.disconnect()
                self._idle.insert(0, left.connection)
        try:
            connection = self._idle.pop()
        except IndexError:
            return None
        if socket_of(connection) is None:
            self._idle.append(connection)  # The thread that runs the command will connect it.
            return None
        pipeline = Pipeline(loop, connection, lambda: self._idle.append(self._pipelines.pop(loop).connection))
        self._pipelines[loop] = pipeline
        return pipeline

    def _evaluate(self, client: Redis, script: Script, arguments: Sequence[Argument]) -> Any:
        # Cache hits come this way. The client's bookkeeping and the pool's check of each connection
        # would cost as much as the trip itself, so connections that have been used are kept aside.
        try:
            connection, reused = self._idle.pop(), True
        except IndexError:
            connection, reused = client.connection_pool.get_connection(), False
        try:
            try:
                return _execute(connection, (b"EVALSHA", script.sha, *arguments))
            except NoScriptError:
                return _execute(connection, (b"EVAL", script.source, *arguments))
            except ConnectionError:
                if not reused:
                    raise
                return _execute(connection, (b"EVAL", script.source, *arguments))  # It was closed while idle.
        finally:
            self._idle.append(connection)  # After an error it has disconnected, and will connect again.

    def _disconnect(self) -> None:
        assert self.client is not None
        with suppress(IndexError):
            while True:
                self.client.connection_pool.release(self._idle.pop())
        self.client.connection_pool.disconnect(inuse_connections=False)

    def _probe(self) -> None:
        assert self.client is not None
        while not self.closed.is_set():
            try:
                # The pool may still point at a server that has died or become a replica.
                self._disconnect()
                self.client.delete(f"{self.prefix}probe")  # A write, which a replica refuses.
            except (RedisError, OSError):
                self.closed.wait(PROBE_EVERY)
            else:
                self.up = True
                recovered()
                return

    def _log_refusal(self, error: ResponseError) -> None:
        if time.monotonic() >= self._next_log_at:
            self._next_log_at = time.monotonic() + 10
            refused(error=str(error))


def _pack(command: Sequence[Argument]) -> bytes:
    parts = [b"*%d\r\n" % len(command)]
    for argument in command:
        raw = argument if isinstance(argument, bytes) else str(argument).encode()
        parts.append(b"$%d\r\n%b\r\n" % (len(raw), raw))
    return b"".join(parts)


def _execute(connection: Any, command: Sequence[Argument]) -> Any:
    try:
        connection.send_packed_command([_pack(command)], check_health=False)
        return connection.read_response()
    except ResponseError:
        raise
    except BaseException:  # A signal's exception can come between the two, leaving a reply for the next call.
        connection.disconnect()
        raise


redis_client = per_process(RedisClient)
