"""Connects jobs to a Celery app: its settings, its tasks, and the hooks in its worker and beat."""

import sys
from typing import Any

from celery import Celery, signals
from django.db import connections

from jobs.celery import publishing, task_events
from seawall.interfaces import hints
from seawall.sql import sessions
from seawall.telemetry.counters import flush

__all__ = ["install"]

_SETTINGS = {
    # A worker takes a message only when it can start it, so none waits behind a long job.
    "worker_prefetch_multiplier": 1,
    # On Redis, a task without a priority would go before every job but an urgent one.
    "task_default_priority": publishing.NORMAL_PRIORITY,
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "broker_channel_error_retry": True,  # RabbitMQ closes the channel when a job runs very long.
    "worker_cancel_long_running_tasks_on_connection_loss": False,  # Leases work without the broker.
    "worker_proc_alive_timeout": 60,  # A spawned child loads the whole project, for which Celery allows 4 s.
    "worker_consumer": "jobs.celery.internals:ReconnectingConsumer",
    # Celery would otherwise reconnect to the database around every task.
    "CELERY_DB_REUSE_MAX": 1000,
}


def install(app: Celery) -> None:
    """Set `app` up for jobs. Its ordinary `worker`, `beat` and `flower` commands then handle them."""
    app.add_defaults(_SETTINGS.copy)
    publishing.app = app
    hints.celery_app = sys._getframe(1).f_globals["__name__"].removesuffix(".celery")
    publishing.publisher.reset()
    signals.worker_init.connect(_worker_starts)
    signals.worker_process_shutdown.connect(flush)
    signals.worker_process_shutdown.connect(task_events.flush_at_exit)
    signals.task_postrun.connect(_clean_connections)
    signals.beat_init.connect(_beat_starts)


def _clean_connections(sender: Any, **_: Any) -> None:
    """Database connections are reused between tasks, so none may reach the next one changed or broken."""
    if not sender.request.is_eager:
        for connection in connections.all(initialized_only=True):
            sessions.reset_one(connection)
            connection.close_at = None  # CONN_MAX_AGE is about requests.
            connection.close_if_unusable_or_obsolete()


# These two import late, because `install` is called before Django's models can be imported.


def _worker_starts(sender: Any, **_: Any) -> None:
    from jobs.celery import worker

    worker.attach(sender)
    signals.task_postrun.disconnect(_clean_connections)  # To follow the project's own receivers.
    signals.task_postrun.connect(_clean_connections)


def _beat_starts(**_: Any) -> None:
    from jobs.celery import beat

    beat.start()
