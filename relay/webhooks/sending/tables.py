"""The statements on messages' deliveries and on endpoints that each step of a dispatcher runs."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from django.db import connection

from jobs.models import PausedQueue
from jobs.sql import rows
from jobs.sql.mapper import Mapper
from relay.models import TO_ENDPOINTS, Delivery, Endpoint, Pause
from relay.webhooks.sending import circuit
from seawall.sql import clock

_ENDPOINTS = Mapper(Endpoint, ("id", "sealed", "disabled_at", *circuit.FIELDS))
MESSAGES = Mapper(
    Delivery,
    (
        *(
            "id",
            "endpoint_id",
            "message_id",
            "state",
            "sender",
            "attempt_count",
            "failures",
            "due_at",
            "run_at",
        ),
        *("trace", "detail", "response_status", "awaits_recovery", "finished_at", "lease_until"),
    ),
)
CHANGING = (
    *("state", "sender", "attempt_count", "failures", "run_at", "detail", "response_status"),
    *("awaits_recovery", "finished_at", "lease_until"),
)


def with_work(queues: Collection[str], ahead: timedelta) -> list[str]:
    """The queues that have due messages. This is all that an idle poll costs, and it needs no write lock."""
    sql = f"""
        SELECT served.column1 FROM (VALUES {", ".join(["(%s)"] * len(queues))}) AS served
        WHERE (
            SELECT run_at FROM {MESSAGES.table} WHERE state = 'pending' AND run_at IS NOT NULL
                AND upstream = %s AND queue = served.column1 ORDER BY run_at LIMIT 1
        ) <= {clock.sql(ahead.total_seconds())}
            AND served.column1 NOT IN (SELECT name FROM {PausedQueue._meta.db_table})
            AND %s NOT IN (SELECT upstream FROM {Pause._meta.db_table})
    """
    return [queue for (queue,) in rows.fetch(sql, [*queues, TO_ENDPOINTS, TO_ENDPOINTS])]


def due(queue: str, most: int, by: datetime) -> list[Delivery]:
    sql = f"""
        SELECT {MESSAGES.columns} FROM {MESSAGES.table}
        WHERE state = 'pending' AND run_at IS NOT NULL AND upstream = %s AND queue = %s AND run_at <= %s
        ORDER BY run_at LIMIT {most} {rows.locking("FOR NO KEY UPDATE SKIP LOCKED")}
    """
    return MESSAGES.instances(sql, [TO_ENDPOINTS, queue, connection.ops.adapt_datetimefield_value(by)])


def lock(ids: Collection[Any]) -> tuple[dict[Any, Endpoint], set[Any]]:
    """The endpoints that could be locked, and the ids of those that have been deleted."""
    if not ids:
        return {}, set()
    sql = f"SELECT {_ENDPOINTS.columns} FROM {_ENDPOINTS.table} WHERE id IN ({rows.marks(ids)})"
    found = _ENDPOINTS.instances(f"{sql} {rows.locking('FOR NO KEY UPDATE SKIP LOCKED')}", [*ids])
    locked: dict[Any, Endpoint] = {endpoint.id: endpoint for endpoint in found}
    if rest := set(ids) - locked.keys():
        rest -= set(Endpoint.objects.filter(id__in=rest).values_list("id", flat=True))
    return locked, rest


def running(ids: Collection[Any]) -> Counter[Any]:
    if not ids:
        return Counter()
    running = f"{MESSAGES.table} WHERE state = 'running' AND endpoint_id IN ({rows.marks(ids)})"
    sql = f"SELECT endpoint_id FROM {running}"
    return Counter(rows.as_uuid(id) for (id,) in rows.fetch(sql, [*ids]))
