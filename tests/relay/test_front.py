import re
from urllib.parse import unquote

import pytest
from django.http import HttpResponseForbidden

from dashboard import tokens
from dashboard.authentication import BearerAuthentication
from outbound.testing import Reply
from relay.views import RelayView
from seawall.http import deferred, front
from tests.relay.conftest import Caller
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("redis"), pytest.mark.django_db(transaction=True)]


def head(caller, path="/relay/shop/a%2Fb", *, method="GET", scheme="http", query="", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    sent = {"host": "testserver", "authorization": f"Bearer {caller.token}"} | headers
    return front.Head(method, scheme, unquote(path), query, sent, raw_path=path)


def ask(caller, *path, **request):
    return front.respond(head(caller, *path, **request))


def through_django(caller, path="/relay/shop/a%2Fb"):
    return caller.get(path, headers={"Host": "testserver"})


def warm(caller):
    return eventually(lambda: through_django(caller) and ask(caller))


@pytest.fixture(autouse=True)
def responses(upstream):
    upstream.script("*", Reply(200, body=b"\xff", headers={"ETag": '"1"', "Content-Type": "text/html"}))


def test_a_hit_in_front_is_what_the_view_would_answer(ana):
    response, viewed = warm(ana), through_django(ana)

    headers = {name.decode(): value.decode() for name, value in response.headers}
    assert (response.status, response.body) == (200, viewed.content)
    for name in (
        "Content-Security-Policy",
        "X-Content-Type-Options",
        "Cache-Control",
        "Cache-Status",
        "Etag",
    ):
        assert headers[name] == viewed[name]
    assert eventually(lambda: ask(ana, if_none_match='"1"')).status == 304


def test_a_hit_in_front_has_the_id_of_its_own_request(ana):
    warm(ana)

    response = eventually(lambda: ask(ana, x_request_id="order-7"))

    assert dict(response.headers)[b"X-Request-Id"] == b"order-7"


def test_whatever_differs_from_the_cached_read_or_has_not_passed_the_middleware_is_left_to_django(ana):
    warm(ana)
    others = [
        {"path": "/relay/shop/a/b"},
        {"path": "/relay/internal/a%2Fb"},
        {"path": "/relay/shop/../shop/a%2Fb"},
        {"path": "/elsewhere/shop/a%2Fb"},
        {"query": "x"},
        {"method": "POST"},
        {"accept": "text/csv"},
        {"authorization": "Bearer wrong"},
        {"scheme": "https"},
        {"host": "other"},
        {"origin": "https://other"},
        {"content_length": "3"},
    ]

    assert [other for other in others if ask(ana, **other)] == []


def test_the_front_keeps_to_callers_paths_and_revocations(ana, configure):
    configure({"callers": ["ana", {"name": "ben", "paths": ["/other"]}]})
    ben, cleo = Caller("ben"), Caller("cleo")
    warm(ana)

    assert [through_django(each, "/relay/shop/other").status_code for each in (ben, cleo)] == [200, 404]
    assert (ask(ben), ask(cleo)) == (None, None)
    tokens.revoke(tokens.find("ana"), actor="test")
    assert ask(ana) is None


def test_hits_in_front_count_against_the_rate(ana, configure):
    configure({"rate": "300/h"})

    served = ["front" if ask(ana) else through_django(ana).status_code for _ in range(305)]

    assert served.count("front") + served.count(200) == 300
    assert served.count("front") > 0


def test_an_upstream_can_keep_its_reads_behind_the_middleware(ana, configure):
    configure({"answer_in_front": False})
    eventually(lambda: through_django(ana)["Cache-Status"] == "seawall; hit")

    assert ask(ana) is None


def address_filter(get_response):
    return lambda request: HttpResponseForbidden() if "X-Banned" in request.headers else get_response(request)


class ChoosyAuthentication(BearerAuthentication):
    pass


def with_a_middleware(settings, monkeypatch):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.address_filter"]


def with_banned_agents(settings, monkeypatch):
    settings.DISALLOWED_USER_AGENTS = [re.compile("bot")]


def with_an_authenticator(settings, monkeypatch):
    monkeypatch.setattr(RelayView, "authentication_classes", [ChoosyAuthentication])


@pytest.mark.parametrize("change", [with_a_middleware, with_banned_agents, with_an_authenticator])
@pytest.mark.parametrize("written", [{}, {"answer_in_front": True}])
def test_code_of_the_sites_own_is_skipped_only_if_that_is_written_out(
    settings, monkeypatch, configure, change, written
):
    change(settings, monkeypatch)
    configure(written)
    ana = Caller("ana")
    eventually(lambda: through_django(ana)["Cache-Status"] == "seawall; hit")

    if written:
        assert eventually(lambda: ask(ana) and deferred.claim(head(ana, method="POST")))
    else:
        assert (ask(ana), deferred.claim(head(ana, method="POST"))) == (None, None)


def test_a_repeated_hit_obeys_what_the_first_did_not_say(ana, upstream):
    upstream.script("*", Reply(200, headers={"Vary": "User-Agent"}))
    for _ in range(2):
        ana.get("/relay/shop/a%2Fb", headers={"Host": "testserver", "User-Agent": "one"})

    assert eventually(lambda: ask(ana, user_agent="one"))
    assert ask(ana, user_agent="two") is None
    assert ask(ana, user_agent="one", cache_control="no-cache") is None
