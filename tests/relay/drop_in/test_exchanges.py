"""Nothing is silently dropped or changed between a caller and its upstream."""

import base64
import gzip
from uuid import uuid4

import pytest
import requests

from outbound.testing import Reply
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("drop_in")


@pytest.fixture
def fresh(partner):
    """A query that no cache has seen."""
    return f"?{uuid4()}"


@pytest.mark.parametrize("path", ["proxy/now", "durable/now"])
def test_a_direct_write_gets_the_real_answer_and_is_not_repeated(relay, partner, path):
    partner.script("/api/now", Reply(503, "busy"), Reply(reset=True), Reply(200))
    first, second = (relay(path, "POST", data=b"\xff") for _ in range(2))
    assert (first.status_code, first.text) == (503, "busy")
    assert (second.status_code, second.json()["may_have_reached"]) == (502, True)
    assert [it.body for it in partner.sent()] == [b"\xff"] * 2


def test_an_idempotency_key_is_made_unique_to_its_caller(relay, partner):
    for caller in ("ana", "ana", "ben"):
        relay("proxy/orders", "POST", caller, {"Idempotency-Key": "1"})
    ana, again, ben = (it.headers["Idempotency-Key"] for it in partner.sent())
    assert ana == again != ben


def test_a_direct_write_invalidates_the_reads_of_its_path(relay, partner, fresh):
    partner.script("/api/thing", Reply(200, "old"), Reply(204), Reply(200, "new"))
    assert [relay(f"cached/thing{fresh}").text for _ in range(3)] == ["old"] * 3
    relay("cached/thing", "PUT")
    assert relay(f"cached/thing{fresh}").text == "new"


@pytest.mark.parametrize(("method", "path"), [("POST", "cached"), ("GET", "cached"), ("GET", "durable")])
def test_a_read_is_cached_by_its_body(relay, partner, fresh, method, path):
    partner.script("/api/search", lambda it: Reply(200, it.body))
    assert [relay(f"{path}/search{fresh}", method, data=body).text for body in "abab"] == list("abab")
    assert [it.method for it in partner.sent()] == [method] * 2


@pytest.mark.parametrize("path", ["cached", "durable"])
def test_the_key_covers_forwarded_headers_but_not_tracing(relay, partner, fresh, path):
    partner.script("/api/balance", lambda it: Reply(200, it.headers["Stripe-Account"]))
    for account in "aabbab":
        noise = {"User-Agent": str(uuid4()), "X-Request-Id": str(uuid4())}
        assert relay(f"{path}/balance{fresh}", headers={"Stripe-Account": account} | noise).text == account
    assert len(partner.sent()) == 2


def test_a_dropped_header_is_logged_once(relay, partner, fresh):
    name = f"x-{uuid4()}"
    for _ in range(3):
        relay(f"durable/a{fresh}", headers={name: "1"})
    eventually(lambda: name in relay.web.log)
    assert (relay.web.log.count(name), partner.sent()[0].headers[name]) == (1, None)


def test_a_token_is_taken_only_from_where_the_upstream_allows(relay, partner):
    partner.script("/api/open", Reply(200))
    token = relay.tokens["ana"]
    basic = {"Authorization": f"Basic {base64.b64encode(f'me:{token}'.encode()).decode()}"}
    for headers in ({"Authorization": f"token {token}"}, {"X-Api-Key": token}, basic):
        for name, status in [("proxy", 200), ("proxy", 200), ("durable", 401)]:
            assert requests.get(f"{relay.url(name)}/open", headers=headers, timeout=30).status_code == status
    from_a_browser = relay("proxy/open", headers=basic | {"Sec-Fetch-Site": "cross-site"})
    assert (from_a_browser.status_code, from_a_browser.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize("path", ["proxy", "durable"])
def test_a_challenge_and_an_age_are_kept(relay, partner, fresh, path):
    partner.script(
        "/api/locked", Reply(401, headers={"WWW-Authenticate": 'Bearer scope="a", Basic realm="b"'})
    )
    partner.script("/api/old", Reply(200, headers={"Age": "100"}))
    assert relay(f"{path}/locked").headers["WWW-Authenticate"] == 'Bearer scope="a", x-Basic realm="b"'
    assert all(100 <= int(relay(f"{path}/old{fresh}").headers["Age"]) < 130 for _ in range(3))


def test_urls_are_compared_as_urls(relay, partner):
    base, own = f"{partner.url}/api", relay.url("rewriting")
    spelled = base.replace("http", "HTTP")
    headers = {"Link": f'<{spelled}/a?page=2>; rel="next", <{base}2/b>; rel="x"', "Location": "../api/c"}
    body = '["%s/d", "%s", "%s2"]' % (base.replace("/", "\\/"), spelled, base)  # noqa: UP031
    partner.script("/api/links", Reply(201, body, headers | {"Content-Type": "application/json"}))
    response = relay("rewriting/links")
    assert response.headers["Link"] == f'<{own}/a?page=2>; rel="next", <{base}2/b>; rel="x"'
    assert (response.headers["Location"], response.json()) == (f"{own}/c", [f"{own}/d", own, f"{base}2"])


@pytest.mark.parametrize("path", ["proxy", "durable"])
def test_the_etag_and_ranges_are_those_of_the_body_that_the_caller_gets(relay, partner, fresh, path):
    whole = bytes(range(256)) * 8

    def file(request):
        zipped = "gzip" in request.headers["Accept-Encoding"]
        body = gzip.compress(whole) if zipped else whole
        headers = {"ETag": f'"{zipped}"', "Content-Encoding": "gzip" if zipped else None}
        return Reply(206, body[:500], headers) if request.headers["Range"] else Reply(200, body, headers)

    partner.script("/api/file", file)
    response = relay(f"{path}/file{fresh}")
    assert (response.content, response.headers["ETag"]) == (whole, '"False"')
    part = relay(f"{path}/file{fresh}", headers={"Range": "bytes=0-499"})
    assert (part.status_code, part.content) == ((206, whole[:500]) if path == "proxy" else (200, whole))


@pytest.mark.parametrize(("path", "header"), [("durable", "Seawall-Dealy"), ("proxy", "Seawall-Delay")])
def test_a_seawall_header_that_would_do_nothing_is_refused(relay, partner, path, header):
    response = relay(f"{path}/orders", "POST", headers={header: "1h"})
    assert (response.status_code, header in response.json()["detail"], partner.sent()) == (400, True, [])


def test_an_upload_that_is_repeated_with_another_boundary_is_the_same_delivery(relay):
    key = {"Idempotency-Key": str(uuid4())}
    first, again, other = (relay("durable/up", "POST", headers=key, files={"f": it}) for it in "aab")
    assert (first.status_code, again.json()["id"], other.status_code) == (202, first.json()["id"], 422)


@pytest.mark.parametrize(
    ("method", "path"), [("POST", "cached/search"), ("GET", "durable/search"), ("PUT", "proxy/search")]
)
def test_a_body_survives_the_way_through_django(relay, partner, fresh, method, path):
    partner.script("/api/search", lambda it: Reply(200, it.body))
    assert relay(path + fresh, method, headers={"Origin": "https://shop.test"}, data="body").text == "body"


def test_a_base_url_keeps_its_last_slash(relay, partner):
    relay("hooks", "POST")
    assert [it.target for it in partner.sent()] == ["/api/"]
