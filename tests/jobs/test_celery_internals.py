"""What jobs/celery/internals.py assumes of Celery and kombu. If one of these fails, adapt that module."""

import inspect
from types import SimpleNamespace

import pytest
from celery import Celery
from celery.concurrency.asynpool import AsynPool
from celery.exceptions import Retry
from celery.worker import state
from celery.worker.consumer import Consumer
from celery.worker.control import Panel
from kombu import Connection

from jobs.celery import internals
from jobs.config import config
from tests.support.versions import needs


@pytest.fixture
def app():
    with Celery(broker="memory://", set_as_current=False, fixups=[]) as app:
        yield app


@pytest.mark.parametrize(
    ("error", "kind", "shown"),
    [
        (None, "succeeded", {"result": "'done'"}),
        (KeyError("k"), "failed", {"exception": "KeyError('k')"}),
        (Retry("later", KeyError("k")), "retried", {"exception": "KeyError('k')"}),
    ],
)
def test_celerys_tracer_returns_the_result_the_failure_and_the_runtime(app, error, kind, shown):
    @app.task(shared=False, ignore_result=True)
    def work(text):
        if error:
            raise error
        return text

    assert work.__trace__ is None  # As for a job that is declared after its worker has started.
    seen, fields = internals.trace(work, {"text": "done"}, {"id": "one"})
    assert seen == kind
    assert fields.items() >= shown.items()
    assert "Traceback" in fields["traceback"] if error else fields["runtime"] >= 0


def test_celerys_remote_control_still_takes_task_ids_and_says_whether_to_terminate(app, monkeypatch):
    monkeypatch.setattr(Panel, "data", dict(Panel.data))
    monkeypatch.setattr(state, "revoked", type(state.revoked)())
    seen = []
    internals.on_revoke(
        lambda task_ids, terminate: seen.append((task_ids, terminate)) or set(task_ids) - {"a"}
    )
    panel = SimpleNamespace(app=app)
    assert "flagged as revoked" in Panel.data["revoke"](panel, task_id="a")["ok"]
    assert Panel.data["revoke"](panel, task_id="b", terminate=True) == {"ok": "terminate: b"}
    assert Panel.data["terminate"](panel, task_id=["c"], signal="TERM") == {"ok": "terminate: c"}
    assert seen == [(["a"], False), (["b"], True), (["c"], True)]


def test_celerys_worker_still_shows_its_queues_pool_and_event_dispatcher(app):
    app.amqp.queues.select(["mail"])
    worker = app.WorkController(pool_cls="threads", concurrency=3, send_events=True)
    assert internals.consumed_queues(worker) == {"mail"}
    assert internals.pool_size(worker) == 3
    assert not internals.uses_greenlets(worker)
    assert not internals.sends_task_events(worker)
    for groups, expected in [(None, True), (["worker"], False)]:
        with app.events.Dispatcher(app.connection(), groups=groups) as worker.consumer.event_dispatcher:
            assert internals.sends_task_events(worker) == expected


def test_celerys_consumer_still_connects_through_ensure_connection_without_pauses_of_its_own(app):
    seen = {}
    connection = app.connection()
    connection.ensure_connection = lambda *_, **options: seen.update(options)
    app.WorkController(
        pool_cls="solo", consumer_cls=internals.ReconnectingConsumer
    ).consumer.ensure_connected(connection)
    assert seen["interval_max"] < config().jobs.sweep_every
    assert seen.keys() <= inspect.signature(Connection._ensure_connection).parameters.keys()


@pytest.mark.parametrize(
    "method",
    [
        "on_connection_error_after_connected",
        pytest.param("call_soon_ack", marks=needs("celery", "5.7", "there is none")),
    ],
)
def test_celerys_consumer_still_has_the_methods_that_are_overridden(method):
    assert f"self.{method}" in inspect.getsource(Consumer)


def test_a_reconnection_forgets_the_descriptors_of_dead_children():
    assert "self._fileno_to_outq" in inspect.getsource(AsynPool.register_with_event_loop)
    prefork = SimpleNamespace(_pool=["alive"], _fileno_to_outq={9: "dead", 10: "alive"})
    internals.forget_dead_children(SimpleNamespace(_pool=prefork))
    assert prefork._fileno_to_outq == {10: "alive"}
