"""Nothing is silently dropped or changed between a caller and its upstream."""

import base64
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from uuid import uuid4

import pytest
import requests

from outbound.testing import Reply
from tests.relay.deployment import Gate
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
    name = f"x-forwarded-{uuid4()}"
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
    base, own = f"{partner.url}/api", relay.url("proxy")
    spelled = base.replace("http", "HTTP")
    headers = {"Link": f'<{spelled}/a?page=2>; rel="next", <{base}2/b>; rel="x"', "Location": "../api/c"}
    body = '["%s/d", "%s", "%s2"]' % (base.replace("/", "\\/"), spelled, base)  # noqa: UP031
    partner.script("/api/links", Reply(201, body, headers | {"Content-Type": "application/json"}))
    response = relay("proxy/links")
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
    assert (part.status_code, part.content) == (206, whole[:500])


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


@pytest.mark.parametrize("method", ["OPTIONS", "PROPFIND", "QUERY", "PURGE", "MKCOL"])
def test_any_method_passes_in_proxy_mode(relay, partner, method):
    partner.script("/api/any", Reply(207, "theirs", {"Allow": "GET"}))
    responses = [relay("proxy/any", method, headers=sent, data="b") for sent in ({"Origin": "http://a"}, {})]
    assert [(it.status_code, it.text, it.headers["Allow"]) for it in responses] == [
        (207, "theirs", "GET")
    ] * 2
    assert [(it.method, it.body) for it in partner.sent()] == [(method, b"b")] * 2


def test_a_header_with_an_underscore_passes_and_keys_the_cache(asgi, partner, fresh):
    partner.script("/api/mine", lambda it: Reply(200, it.headers["account_id"]))
    assert [asgi(f"durable/mine{fresh}", headers={"account_id": id}).text for id in "aaabba"] == list(
        "aaabba"
    )
    assert len(partner.sent()) == 2


def test_simultaneous_reads_with_no_lifetime_are_each_sent_on(relay, partner, fresh):
    arrived = threading.Barrier(3)
    partner.script("/api/nonce", lambda _: Reply(200, str(arrived.wait(20))))
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(lambda _: relay(f"durable/nonce{fresh}").text, range(3))) == list("012")


def test_simultaneous_reads_do_not_share_what_the_upstream_says_is_stale(asgi, partner, fresh):
    gate, numbers = Gate(), count()
    partner.script("/api/once", lambda it: gate(it) and Reply(200, str(next(numbers)), {"Expires": "0"}))
    with ThreadPoolExecutor(5) as pool:
        reads = [pool.submit(asgi, f"durable/once{fresh}") for _ in range(5)]
        eventually(partner.sent)
        gate.set()
    assert sorted(it.result().text for it in reads) == list("01234")


@pytest.mark.parametrize("padding", [0, 200_000])
def test_json_can_be_read_changed_and_written_back(relay, partner, padding):
    thing = {"url": f"{partner.url}/api/things/1", "name": "x" * padding}
    partner.script("/api/things/1", Reply(json=thing))
    read = relay("proxy/things/1").json()
    assert read["url"] == relay.url("proxy/things/1")
    text, kind = json.dumps(read).encode(), {"Content-Type": "application/json"}
    for body in (text, iter([text[:20], text[20:]])):
        assert relay("proxy/things/1", "PUT", headers=kind, data=body).ok
        assert json.loads(partner.sent()[-1].body) == thing


def test_large_json_keeps_its_length_or_is_refused_if_it_would_have_to_change(relay, partner):
    partner.script("/api/bulk", Reply(200))
    assert relay("proxy/bulk", "POST", json=["x" * 2_000_000]).ok
    assert partner.sent()[0].headers["Content-Length"] == "2000004"
    refused = relay("proxy/bulk", "POST", json=["x" * 2_000_000, relay.url("proxy/a")])
    assert (refused.status_code, refused.json()["code"]) == (400, "unmapped_url")
    # The upstream notes the call that was cut off only later, and the next test must not take it for its own.
    [cut_off] = eventually(lambda: partner.sent()[1:], 30)
    assert len(cut_off.body) < int(cut_off.headers["Content-Length"])
    assert b"relay" not in cut_off.body


@pytest.mark.parametrize("many", [1, 30_000])
def test_links_are_rewritten_in_a_body_that_was_compressed_unasked(relay, partner, many):
    links = [f"{partner.url}/api/{uuid4()}" for _ in range(many)]
    text = json.dumps(links).encode()
    packed = gzip.compress(text[:9]) + gzip.compress(text[9:])
    partner.script(
        "/api/packed", Reply(200, packed, {"Content-Type": "application/json", "Content-Encoding": "gzip"})
    )
    assert relay("proxy/packed").json() == [it.replace(f"{partner.url}/api", relay.url()) for it in links]


def test_writes_that_come_together_are_each_stored_once(asgi):
    keys = [str(uuid4()) for _ in range(20)]
    with ThreadPoolExecutor(30) as pool:
        responses = list(
            pool.map(lambda key: asgi("durable/o", "POST", headers={"Idempotency-Key": key}), keys * 3)
        )
    ids = [it.json()["id"] for it in responses]
    assert (ids[:20] * 3, len(set(ids))) == (ids, 20)
    assert sum("Idempotent-Replayed" not in it.headers for it in responses) == 20
    status = requests.get(
        asgi.web.url + responses[0].headers["Location"], headers=responses[0].request.headers, timeout=30
    )
    assert status.json()["id"] == ids[0]
