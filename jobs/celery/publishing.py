"""Sends messages without keeping the caller waiting for long. Workers' polls make up for any not sent."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from celery import Celery
from celery.events import get_exchange

from jobs import events
from jobs.celery.messages import DRAIN, VERSION
from jobs.definition.options import DEFAULT_QUEUE
from jobs.states import Priority
from seawall.processes.state import per_process

T = TypeVar("T")

TIMEOUT = 0.5
REST = 1.0  # After a failure, how long the broker is left alone.

NORMAL_PRIORITY = 6
# Redis hands out the lowest number first, in steps of three, and RabbitMQ the highest.
_ON_REDIS = dict(zip(Priority.values, [9, NORMAL_PRIORITY, 3, 0], strict=True))
_ELSEWHERE = dict(zip(Priority.values, [3, NORMAL_PRIORITY, 8, 9], strict=True))

app: Celery | None = None  # Set by `install`.


def broker_queue(celery: Celery, queue: str) -> str:
    """The default queue is Celery's own, so that a worker started without `-Q` serves it."""
    return str(celery.conf.task_default_queue) if queue == DEFAULT_QUEUE else queue


class Publisher:
    """A connection of its own, because Celery's pooled ones retry for most of a minute."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._producer: Any = None
        self._rests_until = 0.0
        self._answering = True

    def wake(self, queue: str, priority: int, task_id: str) -> None:
        self._call(partial(self._send, queue, priority, task_id))

    def depth(self, queue: str) -> int | None:
        """How many messages wait in `queue`, or None if the broker does not say."""

        def count(celery: Celery) -> int:
            declared: Any = celery.amqp.queues[broker_queue(celery, queue)]
            return int(declared.bind(self._producer.channel).queue_declare().message_count)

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
                producer.connection.collect(socket_timeout=TIMEOUT)  # Unlike `close`, it says no goodbye.

    def _send(self, queue: str, priority: int, task_id: str, celery: Celery) -> None:
        celery.send_task(
            DRAIN,
            kwargs={"queue": queue, "priority": int(priority), "v": VERSION},
            task_id=task_id,
            priority=(_ON_REDIS if self._on_redis else _ELSEWHERE)[priority],
            queue=broker_queue(celery, queue),
            producer=self._producer,
            serializer="json",
            retry=False,
            ignore_result=True,
            add_to_parent=False,
        )

    def _call(self, command: Callable[[Celery], T]) -> T | None:
        if app is None or self._resting or not self._lock.acquire(timeout=TIMEOUT):
            return None
        try:
            if self._resting:  # The caller before this one has just found out.
                return None
            self._producer = self._producer or _producer(app)
            result = command(app)
        except Exception as error:  # Each transport has errors of its own, and none may reach the caller.
            self._rests_until = time.monotonic() + REST
            self.close()
            if self._answering:
                events.broker_lost(error=type(error).__name__)
            self._answering = False
            return None
        else:
            self._answering = True
            return result
        finally:
            self._lock.release()

    @property
    def _on_redis(self) -> bool:
        return bool(self._producer.connection.transport.driver_type == "redis")

    @property
    def _resting(self) -> bool:
        return time.monotonic() < self._rests_until


def _producer(celery: Celery) -> Any:
    impatient = {
        "max_retries": 0,
        "retry_on_timeout": False,
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": TIMEOUT,
        "read_timeout": TIMEOUT,
        "write_timeout": TIMEOUT,
    }
    connection = celery.connection_for_write(connect_timeout=TIMEOUT, transport_options=impatient)
    return celery.amqp.Producer(connection, auto_declare=False)


publisher = per_process(Publisher)
