import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import User
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.test import Client
from django.urls import include, path, reverse
from django.utils import translation
from django.views.decorators.http import require_GET

from cache_app import data_cache, output_cache, with_base_policy
from cache_app.data.levels import levels
from seawall.errors import ConfigError
from tests.cache_app import pages
from tests.cache_app.pages import state
from tests.support.waiting import eventually

pytestmark = pytest.mark.urls("tests.cache_app.pages")


@pytest.fixture(autouse=True)
def fresh(redis):
    state.reset()


def text(response):
    return (response.getvalue()).decode().strip('"')


def together(url, count):
    """Requests that are all under way before the first is computed."""
    state.gate.clear()
    with ThreadPoolExecutor(count) as pool:
        responses = [pool.submit(Client().get, url) for _ in range(count)]
        eventually(lambda: sum(flight.waiters for flight in list(levels().flights._by_key.values())) == count)
        state.gate.set()
    return [response.result() for response in responses]


def use_urls(settings, *patterns):
    settings.ROOT_URLCONF = type("Urls", (types.ModuleType,), {"urlpatterns": list(patterns)})("urls")


def test_the_forecast_is_computed_only_when_it_must_be(client):
    def computes(url, **headers):
        before = state.computed
        assert client.get(f"/forecast?{url}", headers=headers).status_code == 200
        return state.computed > before

    assert computes("city=Lyon")
    assert not computes("city=Lyon")
    assert not computes("city=Lyon&page=2")
    assert not computes("city=Lyon", cache_control="no-cache")
    assert computes("city=Paris")
    assert computes("city=Lyon", authorization="Bearer x")
    assert text(client.get("/forecast?city=Lyon")) == "1 Lyon"
    data_cache.invalidate("forecast")
    assert computes("city=Lyon")
    assert {text(response) for response in together("/forecast?city=Nice", 20)} == {"5 Nice"}
    assert state.computed == 5


@pytest.mark.parametrize("kind", [*pages.DRF_KINDS, *pages.DJANGO_KINDS])
def test_every_kind_of_view_is_cached(client, kind):
    miss, hit = client.get(f"/kind/{kind}"), client.get(f"/kind/{kind}")
    assert (text(miss), text(hit), hit["Content-Type"]) == ("1", "1", miss["Content-Type"])
    assert miss["Cache-Status"] == "seawall; fwd=miss; stored"
    assert hit["Cache-Status"].startswith("seawall; hit; ttl=")
    assert 0 <= int(hit["Age"]) < 60


@pytest.mark.parametrize("kind", pages.DRF_KINDS)
def test_authentication_permissions_and_throttles_run_on_every_hit(client, kind):
    url = f"/kind/{kind}"
    assert text(client.get(url, headers={"X-Badge": "7"})) == "1 user7"
    assert text(client.get(url)) == "2"
    assert text(client.get(url, headers={"X-Badge": "8"})) == "3 user8"
    state.allowed = False
    assert client.get(url).status_code == 403
    state.allowed, state.unthrottled = True, False
    assert client.get(url).status_code == 429


def test_an_access_mixin_runs_on_every_hit(client):
    assert text(client.get("/guarded")) == text(client.get("/guarded"))
    state.allowed = False
    assert client.get("/guarded").status_code == 403


def test_the_key_has_the_scheme_the_host_and_the_whole_url(client, settings):
    settings.ALLOWED_HOSTS = ["*"]
    calls = [{}, {"secure": True}, {"headers": {"Host": "other"}}, {"data": {"a": 1}}, {}]
    assert [text(client.get("/kind/function", **call)) for call in calls] == ["1", "2", "3", "4", "1"]


def test_negotiation_and_language_widen_the_key(client):
    assert text(client.get("/kind/class")) == "1"
    assert text(client.get("/kind/class", headers={"Accept": "text/plain"})) == "plain 2"
    for language, expected in [("fr", "3 fr"), ("de", "4 de"), ("fr", "3 fr")]:
        with translation.override(language):
            assert text(client.get("/language")) == expected


@pytest.mark.parametrize("name", pages.INPUTS)
def test_what_a_view_reads_from_the_request_widens_the_key(name):
    def number(tenant):
        headers = {"X-Tenant": tenant, "Cookie": f"tenant={tenant}"} if tenant else {}
        return text(Client().get(f"/input/{name}", headers=headers, REMOTE_ADDR=f"127.0.0.{tenant or 9}"))[0]

    assert [number(tenant) for tenant in ("1", "2", None, "2", "1", None)] == list("123213")


@pytest.mark.parametrize("name", pages.UNSTORABLE)
def test_a_response_that_may_not_be_stored_reaches_neither_waiters_nor_later_callers(name):
    responses = [*together(f"/unstorable/{name}", 3), Client().get(f"/unstorable/{name}")]
    assert sorted(text(response)[0] for response in responses) == list("1234")
    assert all("fwd=miss; detail=" in response["Cache-Status"] for response in responses)


@pytest.mark.parametrize("header", ["Authorization", "X-Api-Key", "x-auth-token", "X-Partner"])
def test_a_request_with_credentials_neither_reads_nor_writes_the_shared_entry(client, settings, header):
    settings.SEAWALL = {"cache": {"output": {"credential_headers": ["X-PARTNER"]}}}
    private = {header: "secret"}
    assert [text(client.get("/shared", headers=it)) for it in (private, {}, private, {})] == list("1232")


@pytest.fixture
def members(transactional_db):
    clients = {name: Client() for name in ("a", "b")}
    for name, client in clients.items():
        client.force_login(User.objects.create(username=name))
    return clients


def test_a_logged_in_users_page_is_never_shared(client, members):
    assert text(members["a"].get("/members")) == "1 a"
    assert client.get("/members", headers={"Accept": "*/*"}).status_code == 302
    assert text(members["b"].get("/members")) == "2 b"


def test_per_user_gives_each_user_a_private_entry(client, members):
    visitors = [members["a"], members["b"], client] * 2
    responses = [visitor.get("/mine") for visitor in visitors]
    assert [text(response) for response in responses] == ["1 a", "2 b", "3"] * 2
    assert responses[3]["Cache-Control"] == "max-age=5, private"
    assert responses[5]["Cache-Control"] == "public, max-age=5"
    badges = [{"X-Badge": badge} for badge in "7878"]
    assert [text(client.get("/mine/api", headers=it)) for it in badges] == ["4 user7", "5 user8"] * 2


def test_per_user_keeps_callers_apart_who_have_a_key_but_no_user(client):
    assert [text(client.get("/mine", headers={"X-Api-Key": key})) for key in "abab"] == list("1212")


def test_a_hit_answers_conditional_requests(client):
    first = client.get("/kind/function")
    for headers in ({"If-None-Match": first["ETag"]}, {"If-Modified-Since": first["Last-Modified"]}):
        response = client.get("/kind/function", headers=headers)
        assert (response.status_code, response.content, response["ETag"]) == (304, b"", first["ETag"])
    assert text(client.get("/kind/function", headers={"If-None-Match": '"other"'})) == "1"


def test_head_uses_what_get_stored_but_get_never_uses_what_head_stored(client):
    client.head("/headless")
    assert text(client.get("/headless")) == "1"
    client.get("/kind/function")
    assert "hit" in client.head("/kind/function")["Cache-Status"]


def test_other_methods_pass_through(client):
    assert [text(client.post("/kind/view")) for _ in range(2)] == ["1", "2"]


def test_a_tag_can_name_a_url_argument(client):
    client.get("/item/1"), client.get("/item/2")
    data_cache.invalidate("item:1")
    assert [text(client.get(f"/item/{pk}")) for pk in (1, 2)] == ["3", "2"]


def test_a_named_policy_comes_from_the_configuration_and_can_be_adjusted(client, settings):
    settings.SEAWALL = {"cache": {"output": {"policies": {"lists": {"ttl": "1h", "vary_by_query": []}}}}}
    use_urls(settings, path("p", output_cache("lists", cache_control="max-age=9")(pages.Page.as_view())))
    client.get("/p?a=1")
    hit = client.get("/p?a=2")
    assert (text(hit), hit["Cache-Control"]) == ("1", "max-age=9")
    assert int(hit["Cache-Status"].rpartition("=")[2]) > 3500


def test_the_base_policy_covers_views_without_their_own(client, settings):
    settings.SEAWALL = {"cache": {"output": {"base": {"ttl": "1h", "public": True}}}}
    inner = [path("page", pages.Page.as_view(), name="page"), path("api", pages.Api.as_view())]
    use_urls(settings, *with_base_policy([path("x/", include((inner, "x"))), path("own", pages.forecast)]))
    assert [text(client.get(url)) for url in (reverse("x:page"), "/x/api") * 2] == list("1212")
    state.allowed = False
    assert client.get("/x/api").status_code == 403
    client.get("/own?city=a")
    assert int(client.get("/own?city=a")["Cache-Status"].rpartition("=")[2]) <= 30


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (output_cache(public=True)(pages.Api.as_view()), "would skip its Allowed"),
        (output_cache(public=True)(pages.Api.as_view(permission_classes=[])), "would skip its Unthrottled"),
        (pages.as_api(output_cache(public=True)(pages.function)), "would skip its Allowed"),
        (output_cache("missing")(pages.Page.as_view()), "has no 'missing'"),
    ],
)
def test_an_unsound_policy_fails_the_system_check_and_the_request(client, settings, view, message):
    use_urls(settings, path("p", view))
    [error] = [it for it in checks.run_checks(tags=["urls"]) if it.id == "seawall_cache.E001"]
    assert message in error.msg
    with pytest.raises(ImproperlyConfigured, match=message):
        client.get("/p")


def test_the_middleware_must_come_first(settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE[1:], settings.MIDDLEWARE[0]]
    assert "seawall_cache.E002" in [it.id for it in checks.run_checks(tags=["urls"])]


def test_opentelemetry_may_put_its_middleware_first(settings):
    theirs = "opentelemetry.instrumentation.django.middleware.otel_middleware._DjangoMiddleware"
    settings.MIDDLEWARE = [theirs, *settings.MIDDLEWARE]
    assert "seawall_cache.E002" not in [it.id for it in checks.run_checks(tags=["urls"])]


def test_a_decorator_that_would_hide_drfs_authentication_is_refused():
    with pytest.raises(ImproperlyConfigured, match="must run after DRF's authentication"):
        output_cache(require_GET(pages.Api.as_view()))


def test_a_misspelt_option_is_named():
    with pytest.raises(ConfigError, match="vary_by_querry: unknown key; did you mean vary_by_query"):
        output_cache(vary_by_querry=["city"])
