"""Whatever a page can depend on is in its key, and what it cannot depend on is not."""

import contextvars
import logging
import random
import uuid
from types import SimpleNamespace

import pytest
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.test import Client
from django.urls import path
from django.utils.cache import patch_vary_headers
from django.utils.functional import SimpleLazyObject

from cache_app import data_cache, operations, output_cache
from cache_app.middleware import MIDDLEWARE
from cache_app.output import public
from seawall.http.front import Head
from tests.cache_app.pages import page, state
from tests.cache_app.test_output_cache import text, use_urls

current = contextvars.ContextVar("current", default=None)
hooks = SimpleNamespace(before=None, vary=())


def middleware(get_response):
    def respond(request):
        hooks.before(request)
        response = get_response(request)
        patch_vary_headers(response, hooks.vary) if hooks.vary else None
        return response

    return respond


@pytest.fixture(autouse=True)
def fresh(redis, settings):
    state.reset()
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"


@pytest.fixture(params=["watched", "unwatched"])
def serve(request, settings):
    """A site that has Seawall's middleware, and one that has not."""
    kept = [name for name in settings.MIDDLEWARE if name != MIDDLEWARE or request.param == "watched"]
    settings.MIDDLEWARE = [*kept, f"{__name__}.middleware"]

    def serve(view, before=lambda request: None, vary=()):
        hooks.before, hooks.vary = before, vary
        remember = lambda request: request.session.update(request.GET.dict()) or HttpResponse()  # noqa: E731
        use_urls(settings, path("p", view), path("remember", remember))

    return serve


watched = pytest.mark.parametrize("serve", ["watched"], indirect=True)


def get(query="", client=None, **headers):
    return text((client or Client()).get(f"/p?{query}", headers=headers))


def set_on(name, read):
    return lambda request: setattr(request, name, read(request))


def tenant_of(request):
    return request.headers.get("X-Tenant")


TENANTS = {
    "attribute": (set_on("tenant", tenant_of), lambda request: request.tenant),
    "lazy": (set_on("tenant", lambda it: SimpleLazyObject(lambda: tenant_of(it))), lambda it: it.tenant),
    "context": (lambda request: current.set(tenant_of(request)), lambda request: current.get()),
    "environ": (lambda request: None, lambda request: request.environ.get("HTTP_X_TENANT")),
}


@pytest.mark.parametrize("way", TENANTS)
def test_each_tenant_gets_its_own_page(serve, way):
    before, read = TENANTS[way]
    serve(output_cache(lambda request: page(read(request))), before)
    assert [get(x_tenant=name) for name in "abab"] == ["1 a", "2 b"] * 2


@watched
@pytest.mark.parametrize("way", ["attribute", "lazy", "context"])
def test_each_tenant_gets_its_own_page_in_front_of_django(serve, way):
    before, read = TENANTS[way]
    serve(output_cache(public=True)(lambda request: page(read(request))), before)
    assert get(x_tenant="a") == "1 a"
    answers = [
        public.respond(Head("GET", "http", "/p", "", {"cookie": "", "x-tenant": name})) for name in "ab"
    ]
    assert (answers[0].body, answers[1]) == (b"1 a", None)


@pytest.mark.parametrize("wrap", [lambda read: read(), SimpleLazyObject])
def test_a_customer_who_is_signed_in_by_a_cookie_shares_no_page(serve, wrap):
    sign_in = set_on("customer", lambda request: wrap(lambda: request.COOKIES.get("jwt", "nobody")))
    serve(output_cache(lambda request: page(request.customer)), sign_in)
    answers = [get(cookie="jwt=ann"), get(), get(cookie="jwt=ann"), get()]
    assert answers == ["1 ann", "2 nobody", "3 ann", "2 nobody"]


@pytest.mark.parametrize("reader", ["view", "middleware"])
def test_a_user_who_switches_organisation_gets_the_new_ones_page(serve, client, transactional_db, reader):
    def organisation(request):
        return request.session.get("organisation")

    read = organisation if reader == "view" else lambda request: current.get()
    before = (lambda it: current.set(organisation(it))) if reader == "middleware" else lambda it: None
    serve(output_cache(per_user=True)(lambda request: page(read(request))), before)
    client.force_login(User.objects.create(username="a"))
    answers = []
    for name in "xy":
        client.get(f"/remember?organisation={name}")
        answers += [get(client=client), get(client=client)]
    assert answers == ["1 x", "1 x", "2 y", "2 y"]


@watched
def test_a_parameter_that_the_view_reads_counts_even_if_it_is_not_listed(serve):
    serve(output_cache(vary_by_query=["city"])(lambda request: page(request.GET.get("units", "C"))))
    queries = ["city=a", "city=a&units=F", "city=a&utm=1", "units=F&city=a&utm=2"]
    assert [get(query) for query in queries] == ["1 C", "2 F"] * 2


def log(request):
    request.id = request.headers.get("X-Request-Id") or uuid.uuid4().hex
    request.span = object()
    current.set(
        (dict(request.headers), request.META["REMOTE_ADDR"], request.get_full_path(), str(request.user))
    )


def test_request_ids_tracing_and_logging_do_not_defeat_the_cache(serve):
    serve(output_cache(lambda request: page(request.id[:0])), log)

    def visit(number):
        names = "X-Request-Id", "Traceparent", "X-Amzn-Trace-Id", "Fly-Request-Id", "X-Azure-Ref", "X-Varnish"
        ids = {name: uuid.uuid4().hex for name in names}
        own = {
            "User-Agent": f"agent {number}",
            "X-Forwarded-For": f"10.0.0.{number}",
            "Cookie": f"_ga={number}",
        }
        return text(Client().get("/p", headers=ids | own, REMOTE_ADDR=f"10.1.0.{number}"))

    assert [visit(number) for number in range(3)] == ["1"] * 3


class Htmx:
    def __init__(self, request):
        self.request = request

    def __bool__(self):
        return "HX-Request" in self.request.headers


def test_an_attribute_that_only_asks_the_request_does_not_set_browsers_apart(serve):
    serve(output_cache(lambda it: page(bool(it.htmx))), lambda it: (log(it), set_on("htmx", Htmx)(it)))
    answers = [get(user_agent=agent, **more) for agent in "ab" for more in ({}, {"hx_request": "true"})]
    assert answers == ["1 False", "2 True"] * 2


@watched
def test_a_header_of_the_sites_own_can_be_left_out_of_the_key(serve, settings):
    settings.SEAWALL = {"cache": {"output": {"unkeyed_headers": ["X-Hop-*"]}}}
    serve(output_cache(lambda request: page()), log)
    assert [get(x_hop_id=name) for name in "ab"] == ["1", "1"]


def test_a_page_that_shows_the_requests_id_is_not_stored(serve):
    serve(output_cache(lambda request: page(request.id)), log)
    assert [get(x_request_id=name) for name in ("first", "second")] == ["1 first", "2 second"]


@pytest.mark.parametrize("kept_in", ["attribute", "object", "context"])
def test_middleware_that_chooses_a_page_by_the_browser_is_obeyed(serve, kept_in):
    def before(request):
        current.set(agent := request.headers["User-Agent"])
        request.agent, request.device = agent, SimpleNamespace(agent=agent)

    read = {"attribute": lambda it: it.agent, "object": lambda it: it.device.agent}.get(kept_in)
    view = output_cache(lambda request: page(read(request) if read else current.get()))
    serve(view, before, vary=[] if read else ["User-Agent"])
    assert [get(user_agent=name) for name in "abab"] == ["1 a", "2 b"] * 2


@watched
def test_middleware_that_writes_a_constant_to_the_session_does_not_defeat_the_cache(serve):
    def as_in_wger(request):
        if not request.session.get("has_demo_data"):
            request.session["has_demo_data"] = False

    serve(output_cache(lambda request: page()), as_in_wger)
    first, second = Client(), Client()
    assert [get(client=each) for each in (first, second, first, second)] == ["1", "1", "2", "2"]
    assert second.session["has_demo_data"] is False


def test_callers_with_one_scope_share_a_page_and_a_user_who_moves_leaves_it(serve, transactional_db):
    cache = output_cache(scope=lambda request: request.user.last_name, cache_control="max-age=5")
    serve(cache(login_required(lambda request: page(request.user.last_name), login_url="/login")))
    clients = {name: Client() for name in "abc"}
    for (name, client), tenant in zip(clients.items(), "xxy", strict=True):
        client.force_login(User.objects.create(username=name, last_name=tenant))
    assert [get(client=client) for client in clients.values()] == ["1 x", "1 x", "2 y"]
    User.objects.filter(username="a").update(last_name="y")
    assert get(client=clients["a"]) == "2 y"
    assert "private" in clients["a"].get("/p")["Cache-Control"]
    assert Client().get("/p").status_code == 302


def test_a_visitor_does_not_share_a_scope_with_signed_in_users(serve, client, transactional_db):
    serve(output_cache(scope=tenant_of)(login_required(lambda request: page(), login_url="/login")))
    client.force_login(User.objects.create(username="a"))
    assert get(client=client, x_tenant="x") == "1"
    assert Client().get("/p", headers={"X-Tenant": "x"}).status_code == 302


@watched
def test_a_scope_that_cannot_be_compared_is_an_error(serve):
    serve(output_cache(scope=lambda request: object())(lambda request: page()))
    with pytest.raises(TypeError, match="Return an id"):
        get()


@watched
def test_the_log_and_the_cache_page_name_a_view_that_is_never_stored(serve, admin_client, settings, caplog):
    def basket(request):
        request.session["seen"] = True
        return page()

    urls = settings.ROOT_URLCONF
    serve(output_cache(basket))
    with caplog.at_level(logging.WARNING, "seawall.cache"):
        get(), get()
    name = f"{__name__}.basket"
    assert caplog.messages == [f"The output cache has not stored {name} (session). It changes the session."]
    assert {"view": name, "requests": 2, "reason": "It changes the session."} in operations.uncached_views()
    settings.ROOT_URLCONF = urls
    assert name in text(admin_client.get("/admin/seawall_cache/cache/"))


READS = [
    lambda request: request.headers.get("X-A"),
    lambda request: request.META.get("HTTP_X_B"),
    lambda request: "X-B" in request.headers,
    lambda request: sorted(it for it in request.headers.items() if it[0].startswith("X-")),
    lambda request: request.COOKIES.get("a"),
    lambda request: request.COOKIES.get("jwt"),
    lambda request: sorted(it for it in request.COOKIES.items() if len(it[0]) == 1),
    lambda request: [it for it in request.META.get("HTTP_COOKIE", "").split("; ") if it.startswith("b=")],
    lambda request: request.GET.get("a"),
    lambda request: request.GET.getlist("b"),
    lambda request: request.GET.copy().dict(),
    lambda request: request.GET.urlencode(),
    lambda request: request.get_full_path(),
    lambda request: request.session.get("a"),
    lambda request: "b" in request.session,
    lambda request: sorted(request.session.items()),
]


def some_program(chance, reads):
    """A function whose later reads depend on what its earlier ones found."""
    steps = [chance.sample(reads, 2) for _ in range(chance.randint(0, 2))]

    def run(request):
        found = []
        for choices in steps:
            found.append(str(choices[sum("".join(found).encode()) % 2](request)))
        return " ".join(found)

    return run


def some_request(chance, sessions):
    def some(*names):
        return {name: chance.choice("12") for name in names if chance.random() < 0.4}

    cookies = some("a", "b", "jwt") | chance.choice(sessions)
    cookie = "; ".join(f"{name}={value}" for name, value in cookies.items())
    return {"query_params": some("a", "b"), "headers": some("X-A", "X-B") | {"Cookie": cookie}}


@pytest.mark.parametrize("seed", range(2))
def test_a_cached_answer_always_equals_the_uncached_one(serve, settings, seed):
    chance, hits, client = random.Random(seed), 0, Client()
    serve(page)
    sessions = [{}, {}]
    for query in ("a=1", "a=2&b=1"):
        sessions.append({"sessionid": Client().get(f"/remember?{query}").cookies["sessionid"].value})
    for number in range(12):
        eager, lazy, hidden = (some_program(chance, READS) for _ in range(3))
        own = some_program(chance, [*READS, *[lambda it: it.eager, lambda it: it.lazy] * 4])

        def before(request, eager=eager, lazy=lazy, hidden=hidden):
            request.eager, request.lazy = eager(request), SimpleLazyObject(lambda: lazy(request))
            current.set(hidden(request))

        def view(request, own=own):
            return HttpResponse(f"{current.get()} {own(request)}")

        options = {"vary_by_query": chance.choice([None, [], ["a"]]), "per_user": chance.random() < 0.5}
        cached = output_cache(public=True, tags=["all"], **options)(view)
        serve(lambda request, v=view, c=cached: (v if hooks.is_plain else c)(request), before)
        requests = [some_request(chance, sessions) for _ in range(8)]
        for request in chance.choices(requests, k=14):
            hooks.is_plain = True
            expected = client.get("/p", **request)
            query, headers = expected.wsgi_request.META["QUERY_STRING"], request["headers"]
            in_front = public.respond(
                Head("GET", "http", "/p", query, {k.lower(): headers[k] for k in headers})
            )
            hooks.is_plain = False
            response = client.get("/p", **request)
            assert response.content == expected.content, number
            assert in_front is None or in_front.body == expected.content, number
            hits += "hit" in response["Cache-Status"]
        data_cache.invalidate("all")
    assert hits > 10
