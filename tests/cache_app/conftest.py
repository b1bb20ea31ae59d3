import threading

import pytest
from django.db.models import signals

from cache_app.data import model_tags
from cache_app.data.levels import levels


@pytest.fixture(autouse=True)
def empty_memory():
    yield
    levels.reset()


@pytest.fixture
def own_watches():
    """Undoes the test's calls of `invalidate_on_change`."""
    before = len(model_tags._watches)
    yield
    for watch in model_tags._watches[before:]:
        for model in watch.models():
            signals.pre_delete.disconnect(model_tags._delete_by_id, model)
    del model_tags._watches[before:]
    model_tags._links_by_table.cache_clear()


class Loader:
    """Returns "v1", "v2" and so on. With `gate`, each call waits until the test opens it."""

    def __init__(self, gate=False, error=None):
        self.calls = 0
        self.error = error
        self.started = threading.Event()
        self.gate = threading.Event()
        self._lock = threading.Lock()
        if not gate:
            self.gate.set()

    def __call__(self):
        with self._lock:
            self.calls += 1
            number = self.calls
        self.started.set()
        assert self.gate.wait(20)
        if self.error:
            raise self.error
        return f"v{number}"


def waiters(key):
    flight = levels().flights._by_key.get(key)
    return flight.waiters if flight else 0
