"""Every end-to-end header passes, both ways, or the request is refused."""

import base64
import json
from urllib.parse import urlencode

import pytest
from django.contrib.auth.models import User
from rest_framework.authentication import BaseAuthentication

from jobs.testing import drain
from outbound.testing import Reply
from relay.models import Delivery
from relay.views import RelayView

KEY = "sk_live_0123456789"
MODES = pytest.mark.parametrize("mode", ["durable", "proxy"])


def seen(upstream):
    drain()
    return {name.lower(): value for name, value in upstream.calls()[-1].headers.items()}


@MODES
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_callers_headers_reach_the_upstream_but_its_credentials_and_network_do_not(
    ana, configure, upstream, mode, method
):
    configure({"mode": mode}, headers={"X-Api-Key": "ours"})
    passing = {"stripe-account": "acct_B", "x-dry-run": "true", "x-empty": "", "prefer": "return=minimal"}
    behind = {
        "cookie": "a=1",
        "x-forwarded-for": "10.0.0.1",
        "cf-ray": "1",
        "x-hop": "1",
        "x-copy": ana.token,
    }

    ana.send(method=method, headers=passing | behind | {"Connection": "X-Hop", "X-Api-Key": "theirs"})

    received = seen(upstream)
    assert received.items() >= (passing | {"x-api-key": "ours"}).items()
    assert received.keys().isdisjoint({*behind, "authorization"})


@MODES
def test_the_upstreams_headers_reach_the_caller_but_none_that_speaks_for_the_relay(
    ana, configure, upstream, mode
):
    configure({"mode": mode})
    behind = {
        "Set-Cookie": "a=1",
        "CDN-Cache-Control": "max-age=9",
        "Clear-Site-Data": '"*"',
        "Alt-Svc": "h3",
    }
    passing = {"X-Next-Page": "2", "Cache-Control": 'public, s-maxage=9, no-cache="a, b"'}
    upstream.script("*", Reply(200, headers=behind | passing))

    response = ana.get("/relay/shop/a")

    assert (response["X-Next-Page"], response["Cache-Control"]) == ("2", 'private, no-cache="a, b"')
    assert not any([response.cookies, *(name in response for name in behind)])


def test_the_response_to_a_stored_write_keeps_its_headers(ana, upstream):
    upstream.script("*", Reply(200, headers={"X-Next-Page": "2"}))
    location = ana.send()["Location"]
    drain()

    assert ana.get(f"{location}response/")["X-Next-Page"] == "2"


@pytest.mark.parametrize("header", ["X-Original-URL", "Seawall-Nonsense", "Stripe-Account"])
def test_a_header_that_may_not_pass_is_refused(ana, configure, upstream, header):
    configure({"refused_headers": ["Stripe-*"]})

    responses = [ana.send(method=method, headers={header: "/a"}) for method in ("GET", "POST")]

    assert [(it.status_code, header.title() in it.json()["detail"]) for it in responses] == [(400, True)] * 2
    assert (upstream.calls(), Delivery.objects.count()) == ([], 0)


@pytest.mark.parametrize(
    ("method", "allowed", "status"),
    [("POST", ["POST", "DELETE"], 202), ("POST", ["POST"], 403), ("GET", None, 400)],
)
def test_a_method_override_passes_if_the_caller_may_use_that_method(
    ana, configure, upstream, method, allowed, status
):
    configure({"callers": [{"name": "ana", "methods": allowed}]})

    assert ana.send(method=method, headers={"X-HTTP-Method-Override": "delete"}).status_code == status
    drain()
    assert [it.headers["X-HTTP-Method-Override"] for it in upstream.calls()] == ["delete"] * (status == 202)


@pytest.mark.parametrize(("mode", "method"), [("proxy", "TRACE"), ("durable", "MOVE")])
def test_a_method_that_would_leak_the_key_or_overtake_stored_writes_is_refused(
    ana, configure, upstream, mode, method
):
    configure({"mode": mode})

    assert (ana.send(method=method).json()["code"], upstream.calls()) == ("method_not_allowed", [])


def test_an_authorization_that_is_not_the_token_passes_but_is_never_stored(client, ana, configure, upstream):
    configure({"token_from": ["header:x-relay"]})
    upstream.script("*", lambda it: Reply(200, it.headers["Authorization"]))

    def call(method, user):
        return client.generic(method, "/relay/shop/me", headers={"X-Relay": ana.token, "Authorization": user})

    assert [call("GET", user).text for user in ("Bearer a", "Bearer b")] == ["Bearer a", "Bearer b"]
    assert "x-relay" not in seen(upstream)
    assert call("POST", "Bearer a").json()["code"] == "bad_header"


@pytest.mark.parametrize(
    "read",
    [lambda it: it.META["HTTP_X_PASS_KEY"], lambda it: it.headers["x-pass-key"], lambda it: dict(it.headers)],
)
def test_the_header_with_which_the_site_authenticates_a_caller_stays_behind(
    client, ana, upstream, monkeypatch, read
):
    class ByPass(BaseAuthentication):
        def authenticate(self, request):
            return read(request) and (User.objects.get(username="ana"), None)

    monkeypatch.setattr(RelayView, "authentication_classes", [ByPass])

    client.get("/relay/shop/a", headers={"X-Pass-Key": "hunter2", "X-Shop": "lyon"})

    assert ("x-pass-key" in seen(upstream), seen(upstream)["x-shop"]) == (False, "lyon")


@MODES
@pytest.mark.parametrize("status", [200, 401])
def test_the_upstreams_key_is_taken_out_of_response_headers(ana, configure, upstream, mode, status):
    configure({"mode": mode}, headers={"Authorization": f"Bearer {KEY}", "Stripe-Version": "2030-01-01"})
    echoes = {
        "WWW-Authenticate": f'Bearer error="{KEY}"',
        "Link": f"<https://cdn.test/?k={KEY}>",
        "X-Key": KEY,
    }
    upstream.script("*", Reply(status, headers=echoes | {"Stripe-Version": "2030-01-01"}))

    response = ana.get("/relay/shop/a")

    assert [response[name] for name in echoes] == [it.replace(KEY, "REDACTED") for it in echoes.values()]
    assert status != 200 or response["Stripe-Version"] == "2030-01-01"


@MODES
def test_links_in_a_body_or_any_header_lead_to_the_relay(ana, configure, upstream, mode):
    configure({"mode": mode})
    link = f"{upstream.url}/v1/a?page=2"
    upstream.script("*", Reply(json={"next": link}, headers={"Operation-Location": link}))

    response = ana.get("/relay/shop/a")

    assert (
        response.json()["next"] == response["Operation-Location"] == "http://testserver/relay/shop/a?page=2"
    )


def test_the_relays_urls_are_changed_back_in_a_stored_write(ana, upstream):
    own = "http://testserver/relay/shop"
    body = json.dumps([f"{own}/a", f"{own}ping/b"])

    for _ in range(2):
        assert ana.send(body=body, key="1", headers={"Destination": f"{own}/c"}).status_code == 202

    assert seen(upstream)["destination"] == f"{upstream.url}/v1/c"
    assert [json.loads(it.body) for it in upstream.calls()] == [[f"{upstream.url}/v1/a", f"{own}ping/b"]]


def test_a_secret_url_is_never_written_into_what_a_caller_sends(ana, configure, upstream, monkeypatch):
    monkeypatch.setenv("HOOK", f"{upstream.url}/hooks/{KEY}")
    configure(url={"env": "HOOK"})

    assert ana.send(body='{"text": "See http://testserver/relay/shop"}').json()["code"] == "unmapped_url"


@MODES
@pytest.mark.parametrize("status", [200, 302])
def test_the_key_is_taken_out_of_any_data_but_a_shops_name_is_left(ana, configure, upstream, mode, status):
    key = "sk/live+0123456789="
    configure({"mode": mode}, headers={"X-Api-Key": key, "X-Shop": "acme-store"})
    received = {"ETag": '"acme-store-7"', "Link": "<https://cdn.test/?k=sk%2flive%2b0123456789%3d>"}
    upstream.script("*", Reply(status, json=[key, "acme-store"], headers=received))

    response = ana.get("/relay/shop/a")

    assert json.loads(response.getvalue()) == ["REDACTED", "acme-store"]
    assert (response["ETag"], response["Link"]) == ('"acme-store-7"', "<https://cdn.test/?k=REDACTED>")


def test_a_link_under_a_secret_url_still_leads_to_the_relay(ana, configure, upstream, monkeypatch):
    monkeypatch.setenv("SHOP", f"{upstream.url}/version/1")
    configure(url={"env": "SHOP"})
    link = f"{upstream.url}/version/1/a?page=2"
    upstream.script("*", Reply(json=[link], headers={"X-Next": link}))

    response = ana.get("/relay/shop/a")

    assert [response["X-Next"], *response.json()] == ["http://testserver/relay/shop/a?page=2"] * 2


@pytest.mark.parametrize("kind", ["application/x-amz-json-1.1", "application/hal+json", "text/event-stream"])
def test_a_link_is_rewritten_whichever_scheme_it_has(ana, upstream, kind):
    link = f"{upstream.url}/v1/a".replace("http:", "https:")
    upstream.script("*", Reply(200, f'"{link}"', {"Content-Type": kind}))

    assert ana.get("/relay/shop/a").text == '"http://testserver/relay/shop/a"'


def test_the_relays_urls_are_changed_back_in_a_form_and_a_query(ana, upstream):
    own, theirs = (
        urlencode({"u": f"{base}/a"}) for base in ("http://testserver/relay/shop", f"{upstream.url}/v1")
    )

    ana.generic("POST", f"/relay/shop/b?{own}", own, "application/x-www-form-urlencoded")
    drain()

    assert [(it.target, it.body.decode()) for it in upstream.calls()] == [(f"/v1/b?{theirs}", theirs)]


@pytest.mark.parametrize(("unit", "status"), [("bytes", 200), ("items", 206)])
def test_a_byte_range_of_a_body_that_is_rewritten_is_answered_with_all_of_it(ana, upstream, unit, status):
    part = {"Content-Range": f"{unit} 0-1/9"}
    upstream.script(
        "*", lambda it: Reply(206 if it.headers["Range"] else 200, json=[f"{upstream.url}/v1"], headers=part)
    )

    response = ana.get("/relay/shop/a", headers={"Range": f"{unit}=0-1"})

    assert (response.status_code, response.json()) == (status, ["http://testserver/relay/shop"])


def test_a_token_that_is_also_sent_as_basic_credentials_stays_behind(client, ana, configure, upstream):
    configure({"token_from": ["header:x-api-key", "basic"]})
    basic = base64.b64encode(f"{ana.token}:".encode()).decode()

    client.get("/relay/shop/a", headers={"X-Api-Key": ana.token, "Authorization": f"Basic {basic}"})

    assert seen(upstream).keys().isdisjoint({"authorization", "x-api-key"})
