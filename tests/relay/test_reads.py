import gzip
import threading

import pytest
from django.test import Client

from cache_app import operations
from cache_app.data import failures
from cache_app.data.levels import levels
from outbound.testing import Reply
from relay.messages.responses import UpstreamResponse
from relay.reads.keys import path_tag
from relay.reads.loader import UpstreamFailed
from tests.relay.conftest import Caller
from tests.seawall.test_request_ids import during
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("redis"), pytest.mark.django_db]

ALWAYS_STALE = {"read_ttl": 0, "stale_if_error": "1h"}


def test_a_second_read_is_a_hit_even_for_another_caller(ana, upstream):
    body = bytes(range(256))
    upstream.script("/v1/a", Reply(200, body=body, headers={"Content-Type": "image/x-odd; v=1"}))

    first, second = ana.get("/relay/shop/a"), Caller("ben", groups=["mobile"]).get("/relay/shop/a")

    assert [each["Cache-Status"] for each in (first, second)] == ["seawall; fwd=miss", "seawall; hit"]
    assert (second.status_code, second.content, second["Content-Type"]) == (200, body, "image/x-odd; v=1")
    assert 0 <= int(second["Age"]) < 30
    assert len(upstream.calls("/v1/a")) == 1


def test_head_shares_the_entry_of_get(ana, upstream):
    upstream.script("/v1/a", Reply(200, body=b"hello"))

    head, get = ana.head("/relay/shop/a"), ana.get("/relay/shop/a")

    assert (head.content, head["Content-Length"], get.content) == (b"", "5", b"hello")
    assert [call.method for call in upstream.calls("/v1/a")] == ["GET"]


@pytest.mark.parametrize(
    "target", ["", "?a=1", "/", "/a%2Fb/c%20d", "/caf%C3%A9%0A", "/a?k=2&k=1&e=&f&p=a+b%26c", "/a?format=xml"]
)
def test_the_target_reaches_the_upstream_as_it_was_sent(ana, upstream, target):
    path = f"/v1{target}".partition("?")[0]
    upstream.script(path, Reply(200))

    assert ana.get(f"/relay/shop{target}", headers={"Accept": "text/csv"}).status_code == 200
    assert [call.target for call in upstream.calls(path)] == [f"/v1{target}"]


def test_a_server_that_gives_no_raw_target_still_works(ana, upstream):
    upstream.script("/v1/a%20b%3F", Reply(200))

    Client().get("/relay/shop/a%20b%3F?k=1&k=2", headers={"Authorization": f"Bearer {ana.token}"})

    assert [call.target for call in upstream.calls("/v1/a%20b%3F")] == ["/v1/a%20b%3F?k=1&k=2"]


@pytest.mark.parametrize("header", ["Accept", "Accept-Language", "X-Shop"])
def test_each_forwarded_header_is_part_of_the_key(ana, upstream, header):
    upstream.script("/v1/a", Reply(200, body=b"first"), Reply(200, body=b"second"))

    bodies = [ana.get("/relay/shop/a", headers={header: value}).content for value in "aba"]

    assert bodies == [b"first", b"second", b"first"]


@pytest.mark.parametrize("value", ["a\x00b", "a\r\nX-Other: 1", "\xa0a", "a" * 17_000])
def test_a_header_that_cannot_be_sent_is_refused(ana, value):
    assert ana.get("/relay/shop/a", headers={"Accept-Language": value}).json()["code"] == "bad_header"


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (200, {"Cache-Control": "max-age=60, PRIVATE"}),
        (200, {"Cache-Control": "no-store"}),
        (200, {"Vary": "*"}),
        (202, {}),
        (401, {}),
        (429, {"Retry-After": "9"}),
        (500, {}),
        (500, {"Cache-Control": "no-store"}),
    ],
)
def test_what_may_not_be_stored_is_relayed_and_fetched_again(ana, upstream, status, headers):
    upstream.script("/v1/a", Reply(status, body=b"first", headers=headers), Reply(200, body=b"second"))

    first, second = ana.get("/relay/shop/a"), ana.get("/relay/shop/a")

    assert (first.status_code, first.content, second.content) == (status, b"first", b"second")


@pytest.mark.parametrize(
    ("location", "relayed"),
    [
        ("/v1/b?x=1", "/relay/shop/b?x=1"),
        ("b", "/relay/shop/b"),
        ("/v12", "{url}/v12"),
        ("http://[", "http://["),
    ],
)
def test_a_redirect_is_handed_back_and_not_followed(ana, upstream, location, relayed):
    upstream.script("/v1/a", Reply(302, headers={"Location": location}))

    response = ana.get("/relay/shop/a")

    assert (response.status_code, response["Location"]) == (302, relayed.format(url=upstream.url))
    assert upstream.calls("/v1/b") == []


def test_a_stale_response_stands_in_while_the_upstream_fails(ana, configure, upstream):
    configure({"read_ttl": "50ms"})
    upstream.script("/v1/a", Reply(200, body=b"good"), Reply(503))
    ana.get("/relay/shop/a")

    eventually(lambda: ana.get("/relay/shop/a") and len(upstream.calls("/v1/a")) > 1)
    response = ana.get("/relay/shop/a")

    assert (response.status_code, response.content) == (200, b"good")
    assert response["Cache-Status"] == "seawall; fwd=stale; detail=stale-if-error"


@pytest.mark.parametrize(
    ("late", "kept"), [(Reply(200, body=b"new"), b"new"), (Reply(403), b"down")], ids=["renewed", "withdrawn"]
)
@pytest.mark.django_db(transaction=True)
def test_a_stale_response_does_not_wait_for_the_retries_whose_result_still_counts(
    ana, configure, upstream, late, kept
):
    configure(ALWAYS_STALE | {"soft_timeout": "50ms"}, retry={"retries": 1, "delay": 0})
    release = threading.Event()
    script = (
        Reply(200, body=b"old"),
        Reply(503),
        lambda _: release.wait(10) and late,
        Reply(503, body=b"down"),
    )
    upstream.script("/v1/a", *script)
    ana.get("/relay/shop/a")
    key = operations.inspect("/relay/shop/a")["key"]

    response = ana.get("/relay/shop/a")
    release.set()

    assert (response.content, response["Cache-Status"]) == (b"old", "seawall; fwd=stale; detail=soft-timeout")
    eventually(lambda: not (found := levels().look(key, 0, True)) or found.value[2] == b"new")
    assert ana.get("/relay/shop/a").content == kept


def test_a_response_too_large_to_store_still_ends_the_stale_one(ana, configure, upstream):
    configure(ALWAYS_STALE | {"max_response_size": "6MB"})
    upstream.script("/v1/a", Reply(200), Reply(200, body=b"x" * 5 * 1024**2), Reply(503))

    assert [ana.get("/relay/shop/a").status_code for _ in range(3)] == [200, 200, 503]


def test_a_read_and_its_renewal_carry_the_id_of_their_request(ana, configure, upstream):
    configure(ALWAYS_STALE)
    upstream.script("/v1/a", Reply(200))

    for request in ("first", "second"):
        during(request, lambda: ana.get("/relay/shop/a"))

    assert [call.headers["X-Request-ID"] for call in upstream.calls()] == ["first", "second"]


def test_an_upstream_that_is_too_slow_or_says_too_much_is_a_problem_document(ana, configure, upstream):
    upstream.script("/v1/slow", Reply(200, delay=2))
    upstream.script("/v1/large", Reply(200, body=b"x" * 11))

    configure(attempt_timeout="50ms")
    assert ana.get("/relay/shop/slow").json()["status"] == 504
    configure({"max_response_size": 10})
    assert ana.get("/relay/shop/large").json()["status"] == 502


def test_a_compressed_body_arrives_decoded_and_an_unknown_coding_labelled(ana, upstream):
    upstream.script("/v1/a", Reply(200, body=gzip.compress(b"hello"), headers={"Content-Encoding": "gzip"}))
    upstream.script("/v1/b", Reply(200, body=b"packed", headers={"Content-Encoding": "odd"}))

    known, unknown = ana.get("/relay/shop/a"), ana.get("/relay/shop/b")

    assert (known.content, known.get("Content-Encoding")) == (b"hello", None)
    assert (unknown.content, unknown["Content-Encoding"]) == (b"packed", "odd")


@pytest.mark.parametrize("status", [200, 500])
def test_upstream_html_is_sandboxed(ana, upstream, status):
    upstream.script("/v1/a", Reply(status, body=b"<script></script>", headers={"Content-Type": "text/html"}))

    response = ana.get("/relay/shop/a")

    assert response["Content-Security-Policy"] == "sandbox; default-src 'none'"
    assert response["X-Content-Type-Options"] == "nosniff"


def test_a_path_has_one_tag_however_it_is_spelt_and_however_long():
    assert path_tag("shop", "/a%3Ab?x=1") == path_tag("shop", "/a:b") == "relay:shop:/a:b"
    first, second = (path_tag("shop", "/" + "a" * 500 + end) for end in "12")
    assert first != second
    assert len(first) <= 200


def test_a_body_too_large_for_the_cache_is_still_relayed(ana, configure, upstream):
    configure({"max_response_size": "6MB"})
    upstream.script("/v1/a", Reply(200, body=b"x" * 5 * 1024**2))

    assert len(ana.get("/relay/shop/a").content) == 5 * 1024**2


@pytest.mark.parametrize(
    ("body", "private", "is_relayed"),
    [(b"\xff busy", False, True), (b"busy" * 500, False, False), (b"busy", True, False)],
    ids=["short", "long", "private"],
)
def test_a_waiter_in_another_process_gets_a_failures_status_and_what_can_be_shared(body, private, is_relayed):
    failure = UpstreamFailed(UpstreamResponse(503, {"retry-after": "9"}, body), private=private)

    response = failures.rebuild(failures.describe(failure)).response()

    assert (response.status, response.headers["retry-after"]) == (503, "9")
    assert (response.body == body) == is_relayed
    assert (b"upstream_failed" in response.body) != is_relayed


@pytest.mark.parametrize("status", [101, 600, 999])
def test_a_status_that_cannot_end_a_response_is_a_bad_gateway(ana, upstream, status):
    upstream.script("/v1/a", Reply(status))

    response = ana.get("/relay/shop/a")

    assert (response.status_code, response.json()["detail"]) == (502, f"The upstream answered {status}.")


@pytest.mark.parametrize("status", [101, 999])
def test_a_stale_response_stands_in_for_a_status_that_cannot_end_a_response(ana, configure, upstream, status):
    configure({"read_ttl": "50ms"})
    upstream.script("/v1/a", Reply(200, body=b"kept"), Reply(status))

    eventually(lambda: "stale" in ana.get("/relay/shop/a")["Cache-Status"])

    assert ana.get("/relay/shop/a").content == b"kept"


@pytest.mark.parametrize("status", [404, 410, 403])
def test_a_response_that_the_upstream_has_withdrawn_does_not_come_back_in_an_outage(
    ana, configure, upstream, status
):
    configure({"read_ttl": "50ms"})
    upstream.script("/v1/a", Reply(200, body=b"withdrawn"), Reply(status), Reply(503))
    eventually(lambda: ana.get("/relay/shop/a").status_code == status)

    after = eventually(lambda: (seen := ana.get("/relay/shop/a").status_code) != status and seen)

    assert after == 503


@pytest.mark.parametrize(("lifetime", "second"), [("1m", 404), (0, 200)])
def test_a_404_is_cached_for_its_own_lifetime(ana, configure, upstream, lifetime, second):
    configure({"not_found_ttl": lifetime})
    upstream.script("/v1/a", Reply(404), Reply(200))

    assert [ana.get("/relay/shop/a").status_code for _ in range(2)] == [404, second]


def test_a_stale_response_stands_in_while_the_circuit_is_open(ana, configure, upstream):
    configure(ALWAYS_STALE, breaker={"minimum_calls": 2, "open_for": 60})
    upstream.script("/v1/a", Reply(200, body=b"good"))
    upstream.script("/v1/b", Reply(500))
    ana.get("/relay/shop/a")
    eventually(lambda: ana.get("/relay/shop/b").status_code == 503)

    response = ana.get("/relay/shop/a")

    assert (response.content, len(upstream.calls("/v1/a"))) == (b"good", 1)
    assert response["Cache-Status"] == "seawall; fwd=stale; detail=stale-if-error"


@pytest.mark.parametrize(
    ("validator", "value", "condition"),
    [
        ("ETag", 'W/"1"', "If-None-Match"),
        ("Last-Modified", "Tue, 01 Jan 2030 00:00:00 GMT", "If-Modified-Since"),
    ],
)
def test_an_old_response_is_revalidated_and_a_callers_own_copy_too(
    ana, configure, upstream, validator, value, condition
):
    configure(ALWAYS_STALE)
    first = Reply(200, body=b"same", headers={validator: value, "Content-Type": "text/csv"})
    upstream.script(
        "/v1/a",
        first,
        *[Reply(304, headers={"Content-Type": "text/html"})] * 2,
        Reply(body=b"new", headers={"Last-Modified": "Wed, 02 Jan 2030 00:00:00 GMT"}),
    )

    fetched = ana.get("/relay/shop/a", headers={condition: "other"})
    kept = ana.get("/relay/shop/a")
    known, changed = (ana.get("/relay/shop/a", headers={condition: value}) for _ in range(2))

    assert [call.headers[condition] for call in upstream.calls("/v1/a")] == [None, value, value, value]
    assert (kept.status_code, kept.content, kept["Content-Type"]) == (200, fetched.content, "text/csv")
    assert kept["Cache-Status"] == "seawall; fwd=stale; fwd-status=304"
    assert (known.status_code, known.content, known[validator]) == (304, b"", value)
    assert (changed.status_code, changed.content) == (200, b"new")


def test_a_304_that_says_private_ends_the_sharing(ana, configure, upstream):
    configure(ALWAYS_STALE)
    private = Reply(304, headers={"Cache-Control": "private"})
    upstream.script("/v1/a", Reply(200, body=b"once", headers={"ETag": '"1"'}), private, Reply(503))

    assert [ana.get("/relay/shop/a").status_code for _ in range(3)] == [200, 200, 503]


def test_a_cached_read_makes_no_query_even_for_a_member_of_a_group(
    configure, upstream, django_assert_num_queries
):
    upstream.script("/v1/a", Reply(200))
    ben = Caller("ben", groups=["mobile"])
    for _ in range(2):
        ben.get("/relay/shop/a")

    with django_assert_num_queries(0):
        assert ben.get("/relay/shop/a")["Cache-Status"] == "seawall; hit"
