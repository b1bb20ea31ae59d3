from datetime import timedelta

import pytest
from celery import Celery
from django.contrib.auth.models import Permission, User
from django.utils import timezone

from health import report
from health.runner import CheckRunner
from jobs.celery import publishing
from jobs.models import Job
from jobs.operating import operations as job_operations
from outbound import operations, session
from outbound.testing import Reply, Upstream
from seawall.health_checks import Check, CheckFailed, registered
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)

PAGE = "/admin/seawall_health/healthcheck/"


@pytest.fixture(autouse=True)
def patient(settings):
    settings.SEAWALL = {"health": {"timeout": 20}}


def found(name):
    [result] = CheckRunner().run([registered[name]])
    return result.status, result.detail


def test_a_job_that_waits_too_long_degrades_unless_its_queue_is_paused(settings):
    job_operations.enqueue(name="jobs.prune", arguments={}, actor="test")
    assert found("oldest_job") == ("Healthy", "")
    Job.objects.update(run_at=timezone.now() - timedelta(hours=2))
    assert found("oldest_job") == ("Degraded", "A due job has waited for a worker: 2 h in the queue default.")

    settings.SEAWALL = {"health": {"timeout": 20, "oldest_job": "3h"}}
    assert found("oldest_job")[0] == "Healthy"
    settings.SEAWALL = {"health": {"timeout": 20, "critical": ["oldest_job"]}}
    assert found("oldest_job")[0] == "Unhealthy"
    job_operations.set_paused("default", True, "test")
    assert found("oldest_job")[0] == "Healthy"


@pytest.mark.parametrize("shared", [True, False])
def test_an_open_circuit_degrades_while_it_refuses_calls(shared, request, settings):
    if shared:
        request.getfixturevalue("redis")
    with Upstream() as upstream:
        upstream.script("/", Reply(500))
        api = {"url": upstream.url, "retry": False, "breaker": {"minimum_calls": 1, "open_for": 60}}
        settings.SEAWALL = settings.SEAWALL | {"upstreams": {"api": api}}
        assert found("breakers") == ("Healthy", "")
        session("api").get("/")
        assert found("breakers") == ("Degraded", "Calls are refused by an open circuit: api.")
        operations.observe("api", "test")
        assert found("breakers")[0] == "Healthy"
        operations.force_open("api", "test")
        assert "api (by an operator)" in found("breakers")[1]
        operations.reset("api", "test")
        eventually(lambda: found("breakers")[0] == "Healthy")


def test_a_broker_of_its_own_is_checked(own_redis, monkeypatch):
    monkeypatch.setattr(publishing, "app", Celery(broker=own_redis.url, set_as_current=False))
    monkeypatch.setattr(publishing, "COOLDOWN", 0)
    publishing.publisher.reset()
    try:
        eventually(lambda: found("broker")[0] == "Healthy")
        own_redis.kill()
        assert found("broker")[0] == "Degraded"
        own_redis.start()
        eventually(lambda: found("broker")[0] == "Healthy")
    finally:
        publishing.publisher.reset()


@pytest.fixture
def search_is_down(monkeypatch):
    def search():
        raise CheckFailed("<b>index</b> missing")

    monkeypatch.setitem(registered, "search", Check("search", search, frozenset({"deep"}), None, True))


def test_operators_get_the_detail_by_rest_and_in_the_admin(search_is_down, admin_client):
    assert report().checks[0].name == "search"
    body = admin_client.get("/api/v1/health/").json()
    assert (body["status"], body["checks"][0]["detail"]) == ("Unhealthy", "<b>index</b> missing")
    assert {one["name"] for one in body["checks"]} == set(registered)

    body = admin_client.get("/api/v1/health/?tag=Ready&status=degraded").json()
    assert (body["status"], [one["name"] for one in body["checks"]]) == ("Degraded", ["workers", "beat"])

    page = admin_client.get(PAGE).text
    assert "Health: Unhealthy" in page
    assert "&lt;b&gt;index&lt;/b&gt; missing" in page


def test_nobody_else_gets_it(client):
    assert (client.get("/api/v1/health/").status_code, client.get(PAGE).status_code) == (401, 302)
    staff = User.objects.create_user("ana", is_staff=True)
    client.force_login(staff)
    assert (client.get("/api/v1/health/").status_code, client.get(PAGE).status_code) == (403, 403)
    staff.user_permissions.add(Permission.objects.get(codename="view_healthcheck"))
    assert client.get(PAGE).status_code == 200
