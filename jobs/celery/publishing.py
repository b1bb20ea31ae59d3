"""Publishes to the broker with short timeouts. If a message is not sent, a worker's poll finds the job."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from celery import Celery
from celery.events import get_exchange

from jobs import events
from jobs.celery import settings
from jobs.celery.messages import DRAIN, VERSION
from jobs.definition.options import DEFAULT_QUEUE
from jobs.states import Priority
from seawall.processes.state import per_process

T = TypeVar("T")

TIMEOUT = 0.5
COOLDOWN = 1.0  # Seconds after a failure in which the broker is not tried again.

NORMAL_PRIORITY = 6
# Redis hands out the lowest number first, in steps of three, and RabbitMQ the highest.
_ON_REDIS = dict(zip(Priority.values, [9, NORMAL_PRIORITY, 3, 0], strict=True))
_ELSEWHERE = dict(zip(Priority.values, [3, NORMAL_PRIORITY, 8, 9], strict=True))

app: Celery | None = None  # Set by `install`.


def broker_queue(celery: Celery, queue: str) -> str:
    """The default queue is Celery's own, so that a worker started without `-Q` serves it."""
    return str(celery.conf.task_default_queue) if queue == DEFAULT_QUEUE else queue


class Publisher:
    """Uses its own connection, because Celery's pooled ones retry for most of a minute."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._producer: Any = None
        self._cooldown_ends = 0.0
        self._reachable = True

    def wake(self, queue: str, priority: int, task_id: str) -> bool:
        """Whether the broker has taken the message."""
        return bool(self._call(partial(self._send, queue, priority, task_id)))

    def depth(self, queue: str) -> int | None:
        """How many messages wait in `queue`, or None if the broker does not say."""

        def count(celery: Celery) -> int:
            return int(_declared(celery, queue).bind(self._producer.channel).queue_declare().message_count)

        return self._call(count)

    def send_events(self, batch: list[dict[str, Any]]) -> None:
        """Publish task events in one message, as a worker's own dispatcher does."""

        def publish(celery: Celery) -> None:
            exchange = get_exchange(self._producer.connection, name=celery.conf.event_exchange)
            self._producer.publish(
                batch,
                exchange=exchange.name,
                routing_key="task.multi",
                declare=[exchange],
                serializer=celery.conf.event_serializer,
                delivery_mode=1,
            )

        self._call(publish)

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(Exception):
                producer.connection.collect(socket_timeout=TIMEOUT)  # `close` would wait for a reply.

    def _send(self, queue: str, priority: int, task_id: str, celery: Celery) -> bool:
        """The message is written here, because `send_task` would apply the site's routes and limits."""
        target = _declared(celery, queue)
        arguments = {"queue": queue, "priority": int(priority), "v": VERSION}
        self._producer.publish(
            ((), arguments, {}),
            exchange="",
            routing_key=target.name,
            declare=[target],
            headers={"task": DRAIN, "id": task_id, "argsrepr": "()", "kwargsrepr": repr(arguments)},
            correlation_id=task_id,
            priority=(_ON_REDIS if self._on_redis else _ELSEWHERE)[priority],
            serializer=settings.serializer(celery),
            delivery_mode=2,
        )
        return True

    def _call(self, command: Callable[[Celery], T]) -> T | None:
        if app is None or self._cooling_down or not self._lock.acquire(timeout=TIMEOUT):
            return None
        try:
            if self._cooling_down:  # The previous holder of the lock has just failed.
                return None
            self._producer = self._producer or _producer(app)
            result = command(app)
        except Exception as error:  # Each transport has errors of its own, and none may reach the caller.
            self._cooldown_ends = time.monotonic() + COOLDOWN
            self.close()
            if self._reachable:
                events.broker_lost(error=type(error).__name__)
            self._reachable = False
            return None
        else:
            self._reachable = True
            return result
        finally:
            self._lock.release()

    @property
    def _on_redis(self) -> bool:
        return bool(self._producer.connection.transport.driver_type == "redis")

    @property
    def _cooling_down(self) -> bool:
        return time.monotonic() < self._cooldown_ends


def _declared(celery: Celery, queue: str) -> Any:
    """The broker's queue, also where the site allows its plain tasks only the queues that it has listed."""
    queues: Any = celery.amqp.queues
    try:
        return queues[name := broker_queue(celery, queue)]
    except KeyError:
        return queues.new_missing(name)


def _producer(celery: Celery) -> Any:
    short_timeouts: dict[str, Any] = {
        "max_retries": 0,
        "retry_on_timeout": False,
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": TIMEOUT,
        "read_timeout": TIMEOUT,
        "write_timeout": TIMEOUT,
    }
    if (sentinels := celery.conf.broker_transport_options.get("sentinel_kwargs")) is not None:
        short_timeouts["sentinel_kwargs"] = sentinels | dict.fromkeys(settings.SOCKET_TIMEOUTS, TIMEOUT)
    connection = celery.connection_for_write(connect_timeout=TIMEOUT, transport_options=short_timeouts)
    return celery.amqp.Producer(connection, auto_declare=False)


publisher = per_process(Publisher)
