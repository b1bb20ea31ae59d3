"""Stale pages under a real server, while PostgreSQL is stopped or frozen."""

import pytest
import requests

from tests.support.site import Site
from tests.support.waiting import eventually

SETTINGS = """
from project.settings import *
DATABASES["default"]["OPTIONS"]["connect_timeout"] = 2
DATABASES["default"]["ATOMIC_REQUESTS"] = True
"""
URLS = """
import os
from django.contrib.auth import login
from django.contrib.auth.models import User
from django.db import connection
from django.db.transaction import non_atomic_requests
from django.http import HttpResponse
from django.urls import path
from rest_framework.decorators import api_view, permission_classes
from rest_framework.permissions import BasePermission
from rest_framework.response import Response
from cache_app import data_cache, output_cache
from dashboard.token_cache import token_cache
from inbound import deadline

cached = output_cache(ttl=0.05, stale_if_error="1h", per_user=True, tags=["pages"])

def page(request):
    if os.path.exists("crash"):
        connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
    return HttpResponse(f"{User.objects.count()} {request.user}")

class AsksTheDatabase(BasePermission):
    def has_permission(self, request, view):
        return User.objects.exists()

def sign_in(request):
    login(request, User.objects.get_or_create(username="ada")[0])
    return HttpResponse()

def api(*permissions):
    view = cached(lambda request: Response(User.objects.count()))
    return api_view(["GET"])(permission_classes(permissions)(view))

urlpatterns = [
    path("login", sign_in),
    path("atomic", cached(page)),
    path("atomic-api", api()),
    path("atomic-guarded", api(AsksTheDatabase)),
    path("plain", non_atomic_requests(cached(page))),
    path("plain-api", non_atomic_requests(api())),
    path("plain-guarded", non_atomic_requests(api(AsksTheDatabase))),
    path("fresh", output_cache(page)),
    path("hurried", non_atomic_requests(deadline(0.5)(cached(page)))),
    path("public", non_atomic_requests(output_cache(ttl=0.5, stale_if_error="1h", public=True)(page))),
    path("forget-tokens", non_atomic_requests(lambda request: token_cache().invalidate() or HttpResponse())),
    path("drop", non_atomic_requests(lambda request: data_cache.invalidate("pages") or HttpResponse())),
]
"""


@pytest.fixture
def get(tmp_path, postgres_url):
    with Site(tmp_path, postgres_url) as site:
        site.configure("[server]\nthreads = 1")  # So that each request finds the last one's connection.
        site.write("atomic_settings.py", SETTINGS)
        site.add_app("shop", {"urls.py": URLS})
        token = site.run("token", "create", "storefront").stdout.strip()
        url = site.web(env={"DJANGO_SETTINGS_MODULE": "atomic_settings"}).url

        def get(path, **options):
            return requests.get(f"{url}/shop/{path}", timeout=20, **options)

        get.site, get.token = site, {"headers": {"Authorization": f"Bearer {token}"}}
        get.session = {"cookies": get("login").cookies}
        yield get


def stale_page(get, path):
    """The first answer that is not a fresh hit."""
    response = eventually(
        lambda: [it for it in [get(path)] if "hit" not in it.headers.get("Cache-Status", "")]
    )
    assert response[0].status_code == 200, path
    assert "fwd=stale; detail=stale-if-error; ttl=-" in response[0].headers["Cache-Status"]
    return response[0]


def test_visitors_keep_their_pages_and_callers_who_cannot_be_checked_do_not(get, postgres_server):
    open_to_all = ["atomic", "atomic-api", "plain", "plain-api", "public"]
    checked = [(f"{kind}-guarded", {}) for kind in ("atomic", "plain")]
    checked += [(kind, get.session) for kind in ("atomic", "plain")]
    checked += [(f"{kind}-api", get.token) for kind in ("atomic", "plain")]
    for path, caller in checked:
        assert get(path, **caller).headers["Cache-Status"] == "seawall; fwd=miss; stored"
    before = {path: get(path).text for path in [*open_to_all, "fresh", "hurried"]}

    crash = get.site.write("crash", "")  # The connection is lost in the middle of a transaction.
    assert stale_page(get, "atomic").text == before["atomic"]
    crash.unlink()

    assert get("login").ok
    postgres_server.freeze()
    try:
        assert stale_page(get, "hurried").text == before["hurried"]
        assert stale_page(get, "atomic").text == before["atomic"]
    finally:
        postgres_server.thaw()

    postgres_server.stop()
    try:
        for path in open_to_all:
            response = stale_page(get, path)
            assert (response.text, response.headers["X-Frame-Options"]) == (before[path], "DENY")
        assert get("fresh").text == before["fresh"]
        assert get("forget-tokens").ok  # As each process does after 30 s.
        assert [get(path, **caller).status_code for path, caller in checked] == [500] * len(checked)
        assert get("drop").ok
        assert get("atomic").status_code == get("plain").status_code == 500
    finally:
        postgres_server.start()
    assert "Served the cached page of /shop/plain after OperationalError" in get.site.processes[-1].log
    assert get("atomic").headers["Cache-Status"] == "seawall; fwd=miss; stored"
