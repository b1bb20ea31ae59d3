from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.db import connection

from jobs.celery import publishing
from jobs.celery.settings import serializer


def check_setup(**_: Any) -> list[CheckMessage]:
    return list(_problems())


def _problems() -> Iterator[CheckMessage]:
    if connection.vendor not in {"postgresql", "sqlite"}:
        yield Error("Jobs need PostgreSQL or SQLite as the default database.", id="seawall_jobs.E001")
    mode = str(connection.settings_dict["OPTIONS"].get("transaction_mode")).upper()
    if connection.vendor == "sqlite" and mode not in {"IMMEDIATE", "EXCLUSIVE"}:
        yield Warning(
            "On SQLite, a job's transaction fails at its first write while another process is writing.",
            hint='Add "transaction_mode": "IMMEDIATE" to the OPTIONS of the default database.',
            id="seawall_jobs.W002",
        )
    if not settings.USE_TZ:
        yield Error(
            "Jobs compare times with the database's clock, which needs time zones.",
            hint="Set USE_TZ = True.",
            id="seawall_jobs.E002",
        )
    if publishing.app is None:
        yield Warning(
            "No Celery app is set up for jobs, so each job waits for a worker's poll.",
            hint="Call jobs.celery.install(app) in your celery.py, and have Django import that module.",
            id="seawall_jobs.W001",
        )
        return
    celery = publishing.app.conf
    if serializer(publishing.app) is None:
        yield Error(
            "Celery's accept_content names no serializer that is installed, so no job would start.",
            hint='Add "json" to it.',
            id="seawall_jobs.E003",
        )
    listed = {getattr(queue, "name", queue) for queue in celery.task_queues or ()}
    if listed and celery.task_default_queue not in listed:
        yield Warning(
            f"Jobs go to the queue {celery.task_default_queue!r} by default, which task_queues does not "
            "list, so a worker that is started without -Q does not run them.",
            hint="Add that queue to task_queues, or set task_default_queue to one of those.",
            id="seawall_jobs.W003",
        )
