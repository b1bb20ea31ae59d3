import json
import os
import re
import subprocess
import sys

import pytest
from django.contrib.auth.models import User
from django.contrib.staticfiles import finders
from django.db import OperationalError
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.validation import validate_schema

from outbound import operations
from outbound.testing import Upstream
from seawall.http.routes import routes

# API_FUZZ_SEED=7 runs every phase at length, from that seed.
SEED = os.environ.get("API_FUZZ_SEED")
EFFORT = ["--max-examples=40"] if SEED else ["--max-examples=5", "--phases=examples,fuzzing"]


@pytest.fixture
def schema(admin_client):
    return admin_client.get("/api/schema/").json()


def operations_of(schema):
    return [(path, method, it) for path, methods in schema["paths"].items() for method, it in methods.items()]


def test_the_schema_is_valid_and_has_every_route_with_its_problems(schema):
    validate_schema(schema)
    assert not GENERATOR_STATS
    served = {
        re.sub(r"\(\?P<.*?\)|<.*?>", "*", it.pattern) for it in routes() if it.pattern.startswith("/api/v1/")
    }
    assert {re.sub(r"\{.*?\}", "*", path) for path in schema["paths"]} == served
    for path, _, operation in operations_of(schema):
        assert operation["description"], path
        assert {"token": []} in operation["security"]
        errors = [response for status, response in operation["responses"].items() if status >= "400"]
        assert {kind for response in errors for kind in response["content"]} == {"application/problem+json"}


def test_every_list_pages_filters_and_refuses_alike(schema, admin_client):
    lists = {path: it for path, _, it in operations_of(schema) if it["operationId"].endswith("_list")}
    del lists["/api/v1/jobs/{id}/steps/"]  # It needs a job, and has no filters.
    assert len(lists) >= 5
    for path, operation in lists.items():
        filters = {parameter["name"] for parameter in operation["parameters"]} - {"limit", "offset", "cursor"}
        assert {"results", "next", "previous"} <= admin_client.get(f"{path}?limit=9999").json().keys()
        for query in [
            "limit=0",
            "limit=ten",
            "offset=-1",
            "cursor=x",
            "stat=failed",
            f"{min(filters)}=",
            "limit=1&limit=2",
        ]:
            response = admin_client.get(f"{path}?{query}")
            assert response.status_code == 400, (path, query)
            assert list(response.json()["errors"]) == [query.partition("=")[0]]


def test_a_list_in_memory_is_filtered_before_it_is_paged(admin_client, settings):
    settings.SEAWALL = {"upstreams": {name: {"url": "http://127.0.0.1:9"} for name in "abc"}}
    for name in "bc":
        operations.force_open(name, "test")
    first = admin_client.get("/api/v1/upstreams/?circuit=OPEN&limit=1").json()
    second = admin_client.get(first["next"]).json()
    assert [row["name"] for row in first["results"] + second["results"]] == ["b", "c"]
    assert (first["count"], second["next"]) == (2, None)


def test_a_failing_database_is_a_503_that_names_no_host(admin_client, monkeypatch):
    def fail():
        raise OperationalError("no answer from db.internal")

    monkeypatch.setattr(operations, "upstreams", fail)
    response = admin_client.get("/api/v1/upstreams/")
    assert (response.status_code, response.json()["code"]) == (503, "database_unavailable")
    assert "db.internal" not in response.text


def test_the_schema_and_its_viewer_are_for_operators_and_need_no_other_host(client, admin_client):
    assert client.get("/api/schema/").status_code == 401
    for accepted in ("text/html", "*/*"):
        assert client.get("/api/docs/", HTTP_ACCEPT=accepted).url == "/admin/login/?next=/api/docs/"
    client.force_login(User.objects.create_user("ana", is_staff=True))
    assert [client.get(path).status_code for path in ("/api/schema/", "/api/docs/")] == [403, 403]

    links = re.findall(r'(?:src|href)="(.*?)"', admin_client.get("/api/docs/").text)
    assert links
    assert all(finders.find(link.removeprefix("/static/")) for link in links)


ROWS = """
    import json
    from django.test import Client
    from cache_app import data_cache
    from dashboard import tokens

    token = tokens.create("ops", actor="test", operator=True)
    client = Client(headers={"Authorization": f"Bearer {token}", "Host": "localhost"})

    def post(path, **body):
        response = client.post(path, body, content_type="application/json")
        assert response.status_code < 300, response.text
        return response.json()

    data_cache.set("price", 7, ttl=3600)
    post("/api/v1/schedules/", name="hourly", job="jobs.prune", every="1h")
    print(json.dumps({
        "token": token,
        "jobs": post("/api/v1/jobs/", name="jobs.prune")["id"],
        "deliveries": post("/relay/shop/orders")["id"],
    }))
"""


@pytest.mark.timeout(900 if SEED else 240)
def test_schemathesis_finds_no_server_error_and_no_mismatch(site, postgres_url):
    with Upstream() as upstream:
        site.configure(f'[upstreams.shop]\nurl = "{upstream.url}"\nrelay = {{ callers = ["ops"] }}')
        rows = json.loads(site.python(ROWS))
        web = site.web("--no-access-log")
        # Most requests name rows that exist, or they would get no further than a 404.
        existing = {
            "jobs/.id": ("path.id", rows["jobs"]),
            "deliveries/.id": ("path.id", rows["deliveries"]),
            "schedules/.name": ("path.name", "hourly"),
            "queues/.name": ("path.name", "default"),
            "upstreams/.name": ("path.name", "shop"),
            "cache/inspect": ("query.key", "price"),
        }
        settings = "".join(
            f'[dictionaries.d{number}]\nvalues = ["{value}"]\n[[operations]]\ninclude-path-regex = "{path}"\n'
            f'parameters = {{ "{name}" = {{ dictionary = "d{number}", probability = 0.7 }} }}\n'
            for number, (path, (name, value)) in enumerate(existing.items())
        )
        site.write("schemathesis.toml", settings)
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{web.url}/api/schema/", *EFFORT),
            *(f"--header=Authorization: Bearer {rows['token']}", f"--seed={SEED or 1}", "--no-shrink"),
            *("--generation-database=none", "--suppress-health-check=all", "--request-timeout=60"),
            # A schema cannot say which text is a cron expression, a time zone or the name of a job.
            "--exclude-checks=positive_data_acceptance",
        ]
        run = subprocess.run(command, cwd=site.folder, capture_output=True, text=True)
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert re.search(r"Selected: (\d+)/\1\s+Tested: \1\b", run.stdout)
    assert "Traceback" not in web.log
