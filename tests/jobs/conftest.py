import pytest

from jobs.celery.publishing import Publisher
from jobs.definition.registry import registry


@pytest.fixture(autouse=True)
def _forget_declared_jobs():
    before = dict(registry)
    yield
    registry.clear()
    registry.update(before)


@pytest.fixture
def woken(monkeypatch):
    """The queue and the priority of each message that was sent."""
    sent = []
    monkeypatch.setattr(Publisher, "wake", lambda self, *message: sent.append(message[:2]) or True)
    return sent
