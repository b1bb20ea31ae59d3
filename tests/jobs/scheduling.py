"""Fixtures for the tests of schedules."""

from datetime import UTC, date, datetime, timedelta

import pytest

from jobs import job
from jobs.definition.registry import registry
from seawall.models import AuditRecord


class Clock:
    now = datetime(2030, 1, 1, 0, 10, tzinfo=UTC)

    def move(self, **length):
        self.now += timedelta(**length)


@pytest.fixture
def clock(db, monkeypatch, woken):
    """Schedules see this time, and no job but `test.invoice`."""
    clock = Clock()
    monkeypatch.setattr("seawall.sql.clock.now", lambda: clock.now)
    registry.clear()

    @job(name="test.invoice")
    def invoice(customer: int, since: date | None = None, note: str = "") -> None: ...

    return clock


def scheduled(name="test.report", **when):
    return job(name=name, **when)(lambda: None)


def audit():
    return [str(record) for record in AuditRecord.objects.order_by("id")]
