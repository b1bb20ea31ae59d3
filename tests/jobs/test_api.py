import json
import re
from base64 import b64encode
from uuid import uuid4

import pytest

from jobs.models import Job
from jobs.operating.selection import JobFilter
from jobs.testing import Clock, drain
from seawall.models import AuditRecord
from tests.jobs.operating import declare_charge, ended, states
from tests.support.docs import PAGES

pytestmark = pytest.mark.django_db

JOBS, QUEUES = "/api/v1/jobs/", "/api/v1/queues/"


@pytest.fixture
def charge():
    return declare_charge()


@pytest.fixture
def post(admin_client):
    def send(url, body=""):
        text = body if isinstance(body, str | bytes) else json.dumps(body)
        return admin_client.post(url, text, content_type="application/json")

    return send


def test_only_operators_may_look_or_act(client, django_user_model, charge):
    row = charge.enqueue()
    calls = [(client.get, url) for url in (JOBS, f"{JOBS}{row.id}/", QUEUES, f"{QUEUES}default/")]
    calls += [(client.post, JOBS + path) for path in ("", "cancel/", "prune/", f"{row.id}/cancel/")]
    calls += [(client.post, f"{QUEUES}default/pause/")]
    assert {send(url).status_code for send, url in calls} == {401}
    client.force_login(django_user_model.objects.create(username="staff", is_staff=True))
    assert {send(url).status_code for send, url in calls} == {403}


def test_an_enqueued_job_can_be_followed_to_its_result(admin_client, post, charge):
    call = {
        "name": "test.charge",
        "arguments": {"cents": 250},
        "idempotency_key": "k",
        "delay": "5m",
        "priority": "High",
    }
    created = post(JOBS, call)
    assert created.status_code == 201
    assert (created.json()["state"], created.json()["priority"]) == ("scheduled", "high")
    again = post(JOBS, call)
    assert (again.status_code, again.json()["id"]) == (200, created.json()["id"])
    conflict = post(JOBS, call | {"arguments": {"cents": 1}})
    assert (conflict.status_code, conflict.json()["code"]) == (422, "idempotency_key_reused")
    assert list(AuditRecord.objects.values_list("actor", "action")) == [("admin", "jobs.enqueue")]

    drain(ahead="5m")
    job = admin_client.get(created["Location"]).json()
    assert (job["arguments"], job["result"]) == ({"cents": 250}, {"charged": 250})
    assert [attempt["outcome"] for attempt in job["attempts"]] == ["succeeded"]


def test_bad_input_is_refused_with_its_cause_and_stores_nothing(post, charge):
    def note(value):
        return f'{{"name": "test.charge", "arguments": {{"note": {value}}}}}'

    call = {"name": "test.charge"}
    for body, cause in [
        ({"name": "test.chrage"}, "test.charge"),
        ({"name": "a\0"}, "Null"),
        (call | {"arguments": {"cents": "many"}}, "`cents`"),
        (call | {"arguments": [1]}, "dictionary"),
        (call | {"dealy": 5}, "No such field"),
        (call | {"delay": 10**400}, "ten years"),
        (call | {"delay": 1, "run_at": "2030-01-01"}, "not both"),
        (call | {"run_at": "9999-12-31T23:59:59-23:59"}, "ten years"),
        (call | {"run_at": 5}, "not a time"),
        (call | {"queue": "a b"}, "`queue`"),
        (call | {"idempotency_key": "a\nb"}, "`key`"),
        (call | {"retries": 2**70}, "less than"),
        (note('"\\ud800"'), "surrogate"),
        (note("1e999"), "finite"),
        (note("NaN"), "finite"),
        (note("9" * 5000), "too long"),
        (note("[" * 70 + "]" * 70), "nested"),
        (note("[" * 100_000), "nested"),
        (b'{"name": "\xff"}', "UTF-8"),
        ("[]", "JSON object"),
    ]:
        response = post(JOBS, body)
        assert (response.status_code, response["Content-Type"]) == (400, "application/problem+json"), cause
        assert cause in response.text
    assert post(JOBS, note(f'"{"x" * 600_000}"')).status_code == 413
    assert not Job.objects.exists()


def test_a_full_backlog_answers_503(post, charge, settings):
    settings.SEAWALL = {"jobs": {"max_backlog": 1}}
    charge.enqueue()
    response = post(JOBS, {"name": "test.charge"})
    assert (response.status_code, response.json()["code"]) == (503, "backlog_full")


def test_the_list_is_filtered_and_paged_without_repeats_while_jobs_arrive(admin_client, charge):
    failed = ended(charge, "gone", "gone", "fine", "gone")
    del failed[2]
    first = admin_client.get(JOBS, {"state": "Failed", "limit": 2}).json()
    ended(charge, "gone")
    second = admin_client.get(first["next"]).json()
    assert [job["id"] for job in first["results"] + second["results"]] == [str(it.id) for it in failed[::-1]]
    assert second["next"] is None
    for query in ({"state": "nope"}, {"name": "\0"}, {"cursor": b64encode(b"p=nonsense").decode()}):
        assert admin_client.get(JOBS, query).status_code == 400


def test_one_job_is_retried_or_cancelled_if_its_state_allows(post, charge):
    failed, done = ended(charge, "gone", "fine")
    assert post(f"{JOBS}{failed.id}/retry/").json()["state"] == "queued"
    assert post(f"{JOBS}{failed.id}/cancel/").json()["state"] == "cancelled"
    refused = post(f"{JOBS}{done.id}/cancel/")
    assert (refused.status_code, refused.json()["code"]) == (409, "wrong_state")
    assert post(f"{JOBS}{uuid4()}/retry/").status_code == 404
    Job.objects.filter(id=failed.id).update(state="running")
    assert post(f"{JOBS}{failed.id}/cancel/").json()["cancel_requested"]


def test_cancel_counts_the_follow_ups_that_go_too(post, charge):
    one, two = charge.enqueue_many(["a", "b"])
    charge.using(after=charge.using(after=one).enqueue()).enqueue()
    charge.using(after=two).enqueue()
    assert post(f"{JOBS}{one.id}/cancel/").json()["follow_ups"] == 2
    answer = post(f"{JOBS}cancel/", {"ids": [str(two.id)]}).json()
    assert answer == {"changed": 1, "skipped": 0, "follow_ups": 1, "next": None}


def test_many_jobs_are_chosen_by_ids_or_by_a_filter_and_never_by_mistake(post, charge):
    one, two, done = ended(charge, "gone-1", "gone-2", "fine")
    ids = [str(one.id), str(done.id), str(uuid4())]
    assert post(f"{JOBS}retry/", {"ids": ids}).json() == {"changed": 1, "skipped": 2, "next": None}
    for body in (
        {},
        {"filter": {}},
        {"filter": {"state": "queued", "nmae": "x"}},
        {"filter": {"state": "queued", "name": ""}},
        {"filter": {"state": "queued"}, "ids": ids},
    ):
        assert post(f"{JOBS}cancel/", body).status_code == 400
    assert post(f"{JOBS}cancel/", {"filter": {"state": "failed", "error": "gone-2"}}).json()["changed"] == 1
    assert states(one, two, done) == ["queued", "cancelled", "succeeded"]


def test_prune_deletes_only_old_finished_jobs(post, charge):
    failed, _ = ended(charge, "gone", "fine")
    Clock().advance("2h")
    assert post(f"{JOBS}prune/").json() == {"deleted": 0, "more": False}
    assert post(f"{JOBS}prune/", {"keep": "1h"}).json() == {"deleted": 1, "more": False}
    assert Job.objects.get() == failed


def test_a_paused_queue_holds_its_jobs_until_it_is_resumed(admin_client, post):
    declare_charge(queue="bank.eu").enqueue()
    assert post(f"{QUEUES}Bank.EU/pause/").json()["paused"]
    assert post(f"{QUEUES}bank.eu/pause/").status_code == 200
    assert drain() == 0
    assert admin_client.get(f"{QUEUES}bank.eu/").json()["depth"]["paused"] == 1
    assert not post(f"{QUEUES}bank.eu/resume/").json()["paused"]
    assert drain() == 1
    assert [queue["name"] for queue in admin_client.get(QUEUES).json()["results"]] == ["bank.eu", "default"]
    assert list(AuditRecord.objects.values_list("action", flat=True)) == ["jobs.resume", "jobs.pause"]
    assert admin_client.get(f"{QUEUES}other/").status_code == 404
    assert post(f"{QUEUES}a%00b/pause/").status_code == 400


HOST = """
import os, dj_database_url
SECRET_KEY = "only for this test"
INSTALLED_APPS = ["seawall", "jobs", "django.contrib.auth", "django.contrib.contenttypes"]
DATABASES = {"default": dj_database_url.config() | {"ATOMIC_REQUESTS": True}}
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "jobs.api.urls"
REST_FRAMEWORK = {
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.AllowAny"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.FormParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.AdminRenderer"],
    "DEFAULT_FILTER_BACKENDS": ["rest_framework.filters.OrderingFilter"],
    "DEFAULT_PAGINATION_CLASS": "rest_framework.pagination.PageNumberPagination",
    "DEFAULT_VERSIONING_CLASS": "rest_framework.versioning.NamespaceVersioning",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "DATETIME_FORMAT": "%d.%m.%Y",
    "PAGE_SIZE": 1,
}
SPECTACULAR_SETTINGS = {"POSTPROCESSING_HOOKS": []}
"""
AS_OPERATOR = """
import sys
sys.modules["django_tasks"] = None  # As if it were not installed.
import django
django.setup()
from django.contrib.auth.models import User
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.validation import validate_schema
from rest_framework.test import APIClient

client = APIClient()
assert client.get("/jobs/").status_code == 403
client.force_authenticate(User.objects.create(username="ann", is_superuser=True))
for _ in range(2):
    assert client.post("/jobs/", {"name": "jobs.prune"}, format="json").status_code == 201
jobs = client.get("/jobs/", {"state": "queued"}).json()["results"]
assert len(jobs) == 2 and jobs[0]["created_at"][10] == "T", jobs
assert client.get("/queues/").json()["results"][0]["depth"]["queued"] == 2

schema = SchemaGenerator().get_schema(public=True)
validate_schema(schema)
assert "/jobs/{id}/retry/" in schema["paths"] and not GENERATOR_STATS
"""


def test_the_api_and_its_schema_hold_under_another_projects_drf_settings(site):
    site.write("host.py", HOST)
    host = site.start("host", "-c", AS_OPERATOR, env={"DJANGO_SETTINGS_MODULE": "host"})
    assert host.wait() == 0


def test_the_manual_lists_the_filters_that_there_are():
    section = PAGES["jobs-operating.md"].read_text().partition("## Filters\n\n")[2].partition("\n\n")[0]
    assert set(re.findall(r"`([a-z_]+)`", section)) == set(JobFilter.base_filters)
