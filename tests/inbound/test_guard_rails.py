import json
import subprocess
import sys
import types

import pytest
from django.core import checks
from django.core.management import CommandError, call_command
from django.http import HttpResponse
from django.urls import path

from inbound import concurrency_limit, deadline, idempotent
from tests.support.docs import examples

URLS = """
import requests as http
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators import cache
from rest_framework.decorators import api_view
from inbound import deadline
from outbound import session

def plain(request):
    http.get("url")
    http.post("url")  # noqa: TID251
    session("api").get("/")
    request.get("key")

@api_view(["GET"])
@deadline(5)
def bounded(request): ...

@method_decorator(deadline(5), name="get")
class Mixed(View):
    def get(self, request): ...
    @deadline(None)
    def post(self, request): ...
    def put(self, request): ...

urlpatterns = [
    path("plain", cache.cache_page(60)(plain)),
    path("bounded", bounded),
    path("mixed", Mixed.as_view()),
]
"""


def test_the_audit_lists_what_goes_unprotected_in_the_users_code_and_can_fail_a_build(site):
    site.add_app("mall", {"urls.py": URLS, "models.py": ""})
    failed = site.run("audit", "--json", "--fail", "Deadline_Off,cache-middleware", check=False)
    assert [
        (it["kind"], it["where"], it["detail"].split(" has ")[0]) for it in json.loads(failed.stdout)
    ] == [
        ("deadline-inherited", "mall.urls.plain", "/mall/plain"),
        ("deadline-off", "mall.urls.Mixed", "POST /mall/mixed"),
        ("deadline-inherited", "mall.urls.Mixed", "PUT /mall/mixed"),
    ]
    assert (failed.returncode, "failed on 1 of its findings" in failed.stderr) == (1, True)
    assert json.loads(site.run("audit", "mall/models.py", "--json", "--fail").stdout) == []


def test_the_audit_finds_djangos_cache_middleware(settings):
    settings.MIDDLEWARE = ["django.middleware.cache.UpdateCacheMiddleware"]
    with pytest.raises(CommandError, match="failed on 1"):
        call_command("audit", "--fail", "cache-middleware")


def test_the_manuals_rules_for_ruff_find_cache_page_and_plain_requests(tmp_path):
    [rules] = examples("inbound.md", "toml", "Guard rails")
    (tmp_path / "ruff.toml").write_text(rules)
    (tmp_path / "urls.py").write_text(f"{URLS}from requests import Session\nhttp.api.put('url')\n")
    command = [sys.executable, "-m", "ruff", "check", "--output-format=json"]
    messages = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
    assert [it["message"].split("`")[1] for it in messages if it["code"] == "TID251"] == [
        "requests.get",
        "django.views.decorators.cache.cache_page",
        "requests.Session",
        "requests.api",
    ]


def found():
    messages = [it for it in checks.run_checks(databases=[]) if it.id.startswith("seawall_inbound")]
    assert all(it.hint for it in messages)
    return [it.id.partition(".")[2] for it in messages]


def test_the_bundled_project_passes_the_checks():
    assert found() == []


def test_middleware_out_of_order_is_caught(settings):
    settings.MIDDLEWARE = settings.MIDDLEWARE[::-1]
    assert sorted(found()) == ["E001", "W001"]


@pytest.mark.parametrize(
    ("values", "check"),
    [
        ({"server": {"drain_delay": 20}}, "W002"),
        ({"server": {"deadline": 10}, "upstreams": {"a": {"url": "http://127.0.0.1", "relay": {}}}}, "W003"),
    ],
)
def test_timeouts_that_contradict_each_other_are_caught(settings, values, check):
    settings.SEAWALL = values
    assert found() == [check]


def test_a_pool_smaller_than_the_threads_is_caught(settings, monkeypatch):
    monkeypatch.setitem(settings.DATABASES["default"]["OPTIONS"], "pool", True)
    assert found() == ["W004"]


def view(request):
    return HttpResponse()


@pytest.mark.parametrize(
    ("decorated", "check"),
    [
        (concurrency_limit(permits=20, queue=5)(view), "W005"),
        (deadline(5)(concurrency_limit(permits=1, max_wait=5)(view)), "W006"),
        (concurrency_limit(permits=1, per="user")(view), "W007"),
        (idempotent(using="missing", caller=str)(view), "E002"),
    ],
)
def test_a_view_whose_options_cannot_work_is_caught(settings, decorated, check):
    settings.MIDDLEWARE = []
    settings.ROOT_URLCONF = type("Urls", (types.ModuleType,), {"urlpatterns": [path("", decorated)]})("urls")
    assert found() == [check]
