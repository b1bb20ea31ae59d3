"""`public=True` under real servers."""

import pytest
import requests

from tests.support.site import Site
from tests.support.waiting import eventually

URLS = """
import itertools
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.vary import vary_on_headers
from rest_framework.decorators import api_view
from rest_framework.response import Response
from cache_app import data_cache, output_cache

numbers = itertools.count(1)

@output_cache(public=True, tags=["{name}"], vary_by_query=["city"])
@vary_on_headers("X-Theme")
def page(request, name):
    return HttpResponse(f"{next(numbers)} {request.GET.get('city')} {request.COOKIES.get('unit')}")

@output_cache(public=True)
@api_view(["GET"])
def api(request):
    return Response(next(numbers))

urlpatterns = [
    path("page/<name>", page),
    path("api", api),
    path("unshared", output_cache(lambda request: HttpResponse())),
    path("drop/<name>", lambda request, name: data_cache.invalidate(name) or HttpResponse()),
]
"""


@pytest.fixture(scope="module", params=["uvicorn", "gunicorn"])
def base(request, tmp_path_factory, migrated_sqlite):
    with Site(tmp_path_factory.mktemp("public"), f"sqlite:///{migrated_sqlite}") as site:
        site.configure('[cache.output]\ncredential_headers = ["X-Partner"]')
        site.add_app("store", {"urls.py": URLS})
        yield f"{site.web(server=request.param).url}/store"


def get(url, **headers):
    return requests.get(url, headers={name.replace("_", "-"): it for name, it in headers.items()}, timeout=10)


def in_front(response):
    return response.headers.get("Cache-Status", "").endswith("detail=public")


def public_hit(url, **headers):
    return eventually(lambda: next(filter(in_front, [get(url, **headers)]), None) is not None) and get(
        url, **headers
    )


@pytest.mark.parametrize("path", ["page/a", "api"])
def test_a_public_hit_has_the_headers_that_the_middleware_gave(base, path):
    miss, hit = get(f"{base}/{path}"), public_hit(f"{base}/{path}")
    own = {"age", "cache-status", "date", "x-request-id"}
    assert hit.text == miss.text
    assert miss.headers["X-Frame-Options"] == "DENY"
    assert {name: it for name, it in hit.headers.lower_items() if name not in own} == {
        name: it for name, it in miss.headers.lower_items() if name not in own
    }
    assert int(hit.headers["Age"]) >= 0


def test_conditional_and_head_requests_are_answered_in_front(base):
    url = f"{base}/page/b"
    hit = public_hit(url)
    for headers in (
        {"If_None_Match": hit.headers["ETag"]},
        {"If_Modified_Since": hit.headers["Last-Modified"]},
    ):
        assert eventually(lambda h=headers: in_front(get(url, **h)))
        assert get(url, **headers).status_code == 304
    assert requests.head(url, timeout=10).headers["Content-Length"] == str(len(hit.content))
    assert requests.post(url, timeout=10).status_code == 403


@pytest.mark.parametrize("headers", [{"Authorization": "x"}, {"X_Partner": "x"}])
def test_credentials_bypass_it(base, headers):
    url = f"{base}/page/c"
    shared = public_hit(url).text
    assert get(url, **headers).text != shared
    assert get(url).text == shared
    assert not in_front(get(url, Cookie="sessionid=x"))


def test_each_variant_is_its_own_and_other_cookies_do_not_matter(base):
    url = f"{base}/page/d"
    variants = [{}, {"X_Theme": "dark"}, {"Cookie": "unit=kelvin"}]
    texts = [public_hit(url, **headers).text for headers in variants]
    assert len(set(texts)) == 3
    assert [get(url, **headers).text for headers in variants] == texts
    assert get(url, Cookie="analytics=1").text == texts[0]
    assert "Lyon" in public_hit(f"{url}?city=Lyon").text
    assert get(url, Host="unlisted.example").status_code == 400


def test_invalidation_reaches_the_front(base):
    before = public_hit(f"{base}/page/e").text
    get(f"{base}/drop/e")
    assert get(f"{base}/page/e").text != before


def test_a_view_that_is_not_public_always_goes_through_django(base):
    assert not any(in_front(get(f"{base}/unshared")) for _ in range(3))
