"""A site's Celery settings are for its plain tasks."""

import pytest
from celery import Celery
from kombu import Queue

from jobs.celery import publishing, settings
from jobs.checks import check_setup
from tests.jobs.deployment import OBSERVED, deployed

SITE_SETTINGS = """
from project.settings import *
from kombu import Exchange, Queue

CELERY_TASK_TIME_LIMIT, CELERY_TASK_SOFT_TIME_LIMIT = 0.4, 0.2
CELERY_ACCEPT_CONTENT, CELERY_TASK_SERIALIZER = ["pickle"], "pickle"
CELERY_TASK_DEFAULT_RATE_LIMIT = "1/h"
CELERY_TASK_ANNOTATIONS = {"*": {"expires": 0.001, "rate_limit": "1/h", "autoretry_for": [Exception]}}
CELERY_TASK_QUEUES = [Queue("celery", Exchange("site", type="topic"), routing_key="site.#")]
CELERY_TASK_ROUTES = {"*": {"exchange": "site", "routing_key": "elsewhere"}}
CELERY_TASK_CREATE_MISSING_QUEUES = False
CELERY_TASK_PROTOCOL = 1
CELERY_WORKER_MAX_MEMORY_PER_CHILD = 250_000
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = True
"""


def test_jobs_run_as_usual_whatever_is_set_for_plain_tasks(tmp_path, postgres_url):
    with deployed(tmp_path / "site", postgres_url) as live:
        live.site.write("strict.py", SITE_SETTINGS)
        env = {"DJANGO_SETTINGS_MODULE": "strict", "C_FORCE_ROOT": "1"}
        # The console has the usual settings, so its messages are refused and only the worker's own count.
        worker = live.worker("--include=ledger.observed", concurrency=1, env=env)

        live.wait_for("succeeded", live.ask(f"{OBSERVED}.delaying.enqueue(1).id"))
        nap = live.ask("Job.objects.get(name='observed.nap').id")
        live.wait_for("succeeded", nap)
        assert live.outcomes(nap) == ["succeeded"]

        jobs = live.ask(f"[row.id for row in {OBSERVED}.hoard.enqueue_many([200, 0])]")
        live.wait_for("succeeded", *jobs)
        assert live.ask(f"Job.objects.get(id={jobs[1]!r}).result") == 1  # So it had a new process.

        job = live.ask("note.enqueue('', 'outage').id")
        live.wait_at("outage")
        live.site.redis.kill()
        live.site.redis.start()
        worker.wait_until(lambda: worker.log.count("Connected to redis") > 1)
        live.open("outage")
        live.wait_for("succeeded", job)
        assert live.outcomes(job) == ["succeeded"]


@pytest.fixture
def app(monkeypatch):
    with Celery(broker="memory://", set_as_current=False, fixups=[]) as app:
        monkeypatch.setattr(publishing, "app", app)
        yield app


@pytest.mark.parametrize(
    ("accepted", "for_tasks", "chosen"),
    [
        (["pickle", "application/json"], "pickle", "json"),
        (["yaml", "pickle"], "pickle", "pickle"),
        (["unknown", "application/x-python-serialize"], "json", "pickle"),
    ],
)
def test_messages_are_written_in_a_form_that_workers_accept(app, accepted, for_tasks, chosen):
    app.conf.update(accept_content=accepted, task_serializer=for_tasks)
    assert settings.serializer(app) == chosen


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ({"task_queues": [Queue("celery")], "accept_content": ["pickle"]}, []),
        ({"accept_content": ["unknown"]}, ["seawall_jobs.E003"]),
        ({"task_queues": {"mail": {}}}, ["seawall_jobs.W003"]),
    ],
)
def test_check_reports_settings_with_which_no_job_would_start(app, options, found):
    app.conf.update(options)
    assert [message.id for message in check_setup()] == found


def test_a_workers_waits_for_redis_are_bounded_unless_the_site_has_chosen_otherwise(app):
    options = {"socket_timeout": 30, "sentinel_kwargs": {"password": "x"}}
    app.conf.update(broker_url="sentinel://127.0.0.1:1", broker_transport_options=options)
    settings.bound_redis_waits(app)
    options = app.connection_for_read().transport_options
    assert (options["socket_timeout"], options["socket_connect_timeout"]) == (30, 5)
    assert options["sentinel_kwargs"] == {"password": "x", "socket_timeout": 5, "socket_connect_timeout": 5}
