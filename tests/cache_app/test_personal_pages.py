"""Less usual ways for a page to belong to one caller, and for views to be combined."""

import secrets
from types import SimpleNamespace

import django
import pytest
from django.contrib import messages
from django.http import HttpResponse
from django.test import Client
from django.urls import path
from django.utils.functional import SimpleLazyObject
from django.views.decorators.clickjacking import xframe_options_exempt
from rest_framework.authentication import BaseAuthentication

from cache_app import cached, current_load, data_cache, output_cache, with_base_policy
from cache_app.output import public
from seawall.http.front import Head
from tests.cache_app import pages
from tests.cache_app.pages import page, state
from tests.cache_app.test_output_cache import text, use_urls


@pytest.fixture(autouse=True)
def fresh(redis):
    state.reset()


@pytest.fixture
def serve(settings):
    return lambda view: use_urls(settings, path("p", view))


def in_front(**headers):
    return public.respond(Head("GET", "http", "/p", "", {"cookie": "", **headers}))


def django_csp(get_response):
    """Gives a request its nonce as django-csp does."""

    def middleware(request):
        request.csp_nonce = SimpleLazyObject(
            lambda: vars(request).setdefault("_csp_nonce", secrets.token_hex())
        )
        return get_response(request)

    return middleware


NONCES = {f"{__name__}.django_csp": lambda request: request.csp_nonce}
if django.VERSION >= (6,):
    from django.middleware.csp import get_nonce

    NONCES["django.middleware.csp.ContentSecurityPolicyMiddleware"] = get_nonce


@pytest.mark.parametrize("middleware", NONCES)
def test_using_a_csp_nonce_makes_a_page_personal_and_merely_having_one_does_not(settings, serve, middleware):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, middleware]
    settings.SECURE_CSP = {"script-src": ["<CSP_NONCE_SENTINEL>"]}
    serve(output_cache(public=True)(lambda request: HttpResponse(str(NONCES[middleware](request)))))
    first, second = Client().get("/p"), Client().get("/p")
    assert first.content != second.content
    assert second["Cache-Status"] == "seawall; fwd=miss; detail=csp-nonce"
    assert in_front() is None
    serve(output_cache(public=True)(lambda request: page()))
    assert [text(Client().get("/p")) for _ in range(2)] == ["1", "1"]
    assert in_front().body == b"1"


def test_a_hit_keeps_what_the_view_told_the_security_middleware(settings, serve):
    view, policy = xframe_options_exempt(lambda request: page()), None
    if django.VERSION >= (6,):
        from django.views.decorators.csp import csp_override

        settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.csp.ContentSecurityPolicyMiddleware"]
        view, policy = csp_override({"default-src": ["'none'"]})(view), "default-src 'none'"
    serve(output_cache(view))
    for response in Client().get("/p"), Client().get("/p"):
        assert (text(response), response.get("X-Frame-Options")) == ("1", None)
        assert response.get("Content-Security-Policy") == policy


def test_messages_that_were_loaded_before_the_view_make_its_page_personal(client, settings):
    inbox = output_cache(lambda request: page(" ".join(map(str, messages.get_messages(request)))))

    def counting(request):
        request.unread = len(messages.get_messages(request))
        return inbox(request)

    use_urls(
        settings, path("p", counting), path("add", lambda request: messages.info(request, "hi") or page())
    )
    client.get("/add")
    assert [text(it.get("/p")) for it in (client, Client(), Client())] == ["2 hi", "3", "3"]


@pytest.mark.parametrize(
    "read",
    [
        lambda request: str(request.headers),
        lambda request: request.META.pop("HTTP_X_TENANT", ""),
        lambda request: request.META.setdefault("HTTP_X_TENANT", ""),
        lambda request: request.META.get("CSRF_COOKIE"),
        lambda request: request.COOKIES.pop("csrftoken", ""),
        lambda request: request.body.decode(),
    ],
)
def test_what_a_view_takes_from_one_request_is_not_shown_to_another(serve, read):
    def get(secret):
        headers = {"X-Tenant": secret, "Cookie": f"csrftoken={secret}"}
        body = secret if "body" in read.__code__.co_names else ""
        return text(Client().generic("GET", "/p", body, headers=headers))

    serve(output_cache(lambda request: page(read(request))))
    assert "a" * 32 in get("a" * 32)
    assert "b" * 32 in get("b" * 32)


def test_a_request_with_a_body_is_not_answered_in_front(serve):
    serve(output_cache(public=True)(lambda request: page()))
    Client().get("/p")
    assert in_front(**{"content-length": "0"}).body == b"1"
    assert in_front(**{"content-length": "2"}) is None


def test_a_public_page_goes_with_the_tags_of_the_values_that_it_was_made_from(serve):
    serve(output_cache(public=True)(lambda request: page(data_cache.get_or_set("k", str, tags=["inner"]))))
    Client().get("/p")
    assert in_front().body == b"1"
    data_cache.invalidate("inner")
    assert in_front() is None


def test_a_view_can_keep_its_page_out_of_the_cache(serve):
    serve(output_cache(public=True)(lambda request: current_load().keep_private() or page()))
    assert Client().get("/p")["Cache-Status"] == "seawall; fwd=miss; detail=view"
    assert in_front() is None


def test_users_without_an_id_are_not_told_apart_by_a_key_that_they_share(client, serve):
    class ByBadge(BaseAuthentication):
        def authenticate(self, request):
            return SimpleNamespace(is_authenticated=True, username=request.headers["X-Badge"]), None

    serve(output_cache(per_user=True)(pages.Api.as_view(authentication_classes=[ByBadge])))
    answers = [text(client.get("/p", headers={"X-Api-Key": "app", "X-Badge": name})) for name in "ab"]
    assert answers == ["1 a", "2 b"]


@pytest.mark.parametrize(
    ("name", "header", "word"),
    [("header", "Vary", "x-tenant"), ("cookie", "Vary", "cookie"), ("address", "Cache-Control", "private")],
)
def test_a_cdn_is_told_what_the_view_read(settings, serve, name, header, word):
    settings.MIDDLEWARE = []
    serve(output_cache(cache_control="public, max-age=60")(pages.INPUTS[name]))
    for response in Client().get("/p"), Client().get("/p"):
        assert text(response)[0] == "1"
        assert word in response.get(header, "").lower()


class Parent(pages.Page):
    @output_cache(tags=["t"])
    def get(self, request):
        return page()


class Child(Parent):
    @output_cache
    def get(self, request):
        return super().get(request)


class Listing(pages.Page):
    def get(self, request):
        return self.list(request)

    @output_cache(tags=["t"])
    def list(self, request):
        return page()


@pytest.mark.parametrize("view", [Child, Listing])
def test_of_two_nested_caches_the_inner_one_decides(client, settings, view):
    settings.SEAWALL = {"cache": {"output": {"base": {}}}}
    use_urls(settings, *with_base_policy([path("p", view.as_view())]))
    assert [text(client.get("/p")) for _ in range(2)] == ["1", "1"]
    data_cache.invalidate("t")
    assert text(client.get("/p")) == "2"


def test_a_cached_view_that_another_view_calls_is_keyed_on_its_arguments(client, serve):
    card = output_cache(lambda request, name: page(name))
    calls = [(["a"], {}), (["b"], {}), ([], {"name": "c"}), ([], {"name": "d"})]
    serve(lambda request: HttpResponse(card(request, *args, **named).content for args, named in calls))
    assert [text(client.get("/p")) for _ in range(2)] == ["1 a2 b3 c4 d"] * 2


def test_an_async_view_can_use_a_cached_function(client, serve):
    @cached(name="inner", hard_timeout=10)
    async def inner():
        return pages.compute()

    async def view(request):
        return HttpResponse(await inner())

    serve(output_cache(view))
    assert [text(client.get(f"/p?{query}")) for query in "aba"] == ["1"] * 3
