"""All use of the parts of Celery and kombu that have no public equivalent.

tests/jobs/test_celery_internals.py checks each assumption, and pyproject.toml pins the versions that it
covers.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from celery.app.trace import build_tracer
from celery.concurrency import get_implementation
from celery.utils.functional import maybe_list
from celery.worker.consumer import Consumer
from celery.worker.control import Panel
from kombu.message import Message
from kombu.transport import virtual

from jobs.config import config


def trace(task: Any, kwargs: dict[str, Any], request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Run `task` as a worker would, but without a message. Returns the kind and fields of its last event.

    Celery's tracer sends the task signals and writes the log lines, and error trackers hook into it.
    """
    if task.__trace__ is None:  # Celery builds tracers only for the tasks that exist when the worker starts.
        task.__trace__ = build_tracer(task.name, task, app=task.app)
    result, failure, runtime, shown = task.__trace__(request["id"], (), kwargs, request)
    if failure is None:
        return "succeeded", {"result": shown, "runtime": runtime}
    kind, error = ("retried", failure.retval.exc) if failure.state == "RETRY" else ("failed", failure.retval)
    return kind, {"exception": repr(error), "traceback": result.traceback}


def on_revoke(revoke: Callable[[list[str], bool], set[str]]) -> None:
    """Pass on the task ids that remote control revokes, and whether it terminates them.

    `revoke` returns those that it terminates.
    """

    def extend(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def extended(panel: Any, **arguments: Any) -> Any:
            reply = command(panel, **arguments)
            terminate = bool(arguments.get("terminate", command.__name__ == "terminate"))
            found = revoke(maybe_list(arguments["task_id"]) or [], terminate)
            return {"ok": f"terminate: {', '.join(found)}"} if found else reply

        return extended

    Panel.data.update({name: extend(Panel.data[name]) for name in ("revoke", "terminate")})


def consumed_queues(worker: Any) -> set[str]:
    return _copy(worker.app.amqp.queues.consume_from)


def pool_size(worker: Any) -> int:
    return max(1, int(getattr(worker, "max_concurrency", None) or worker.pool.num_processes))


def uses_greenlets(worker: Any) -> bool:
    return bool(get_implementation(worker.pool_cls).is_green)


def sends_task_events(worker: Any) -> bool:
    dispatcher = worker.consumer.event_dispatcher
    return bool(dispatcher and dispatcher.enabled and (not dispatcher.groups or "task" in dispatcher.groups))


def forget_dead_children(pool: Any) -> None:
    """Celery may keep the descriptor of a killed child, and reads from it again after a reconnection.

    By then it may be the pipe to a new child, which would never get another task.
    """
    prefork: Any = getattr(pool, "_pool", None)
    for descriptor, child in list(getattr(prefork, "_fileno_to_outq", {}).items()):
        if child not in prefork._pool:
            del prefork._fileno_to_outq[descriptor]


def _copy(changing: Iterable[str]) -> set[str]:
    while True:
        with suppress(RuntimeError):  # Celery's event loop changed it while it was being read.
            return set(changing)


class ReconnectingConsumer(Consumer):
    """Survives losing the broker while a job runs, and reconnects within one sweep of its return.

    kombu clears the address of a lost Redis connection, but Celery still uses that connection for the message
    of each running job. The AttributeError would end the worker. Dropping the message is safe, because the
    job is stored in the database.
    """

    is_dropping_connection = False

    def ensure_connected(self, conn: Any) -> Any:
        # Celery has no setting for the pauses between tries, and kombu's defaults grow to 30 s.
        step = config().jobs.sweep_every / 5
        pauses = {"interval_start": step, "interval_step": step, "interval_max": 4 * step}
        conn.ensure_connection = partial(conn.ensure_connection, **pauses)
        connected = super().ensure_connected(conn)
        forget_dead_children(self.pool)
        return connected

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        ReconnectingConsumer.is_dropping_connection = True
        try:
            with suppress(AttributeError):  # Raised while unacknowledged messages are restored.
                super().on_connection_error_after_connected(exc)
        finally:
            ReconnectingConsumer.is_dropping_connection = False

    def call_soon_ack(self, acknowledge: Callable[..., object], *args: Any, **kwargs: Any) -> Any:
        return super().call_soon_ack(partial(_settle, acknowledge), *args, **kwargs)  # type: ignore[misc]

    def call_soon(self, p: Any, *args: Any, **kwargs: Any) -> Any:
        """Celery 5.6 has no `call_soon_ack`, and acknowledges through this."""
        is_ack = isinstance(getattr(p, "__self__", None), Message)
        return super().call_soon(partial(_settle, p) if is_ack else p, *args, **kwargs)


def _settle(acknowledge: Any, *args: Any, **kwargs: Any) -> None:
    """If Redis does not answer, kombu only logs that, and the message would occupy its process for ever."""
    message = acknowledge.__self__
    with suppress(AttributeError):  # The connection is gone.
        acknowledge(*args, **kwargs)
        if not message.acknowledged and isinstance(message.channel, virtual.Channel):
            virtual.QoS.ack(message.channel.qos, message.delivery_tag)
