"""The cache follows RFC 9111, RFC 5861 and RFC 9211."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.utils.http import http_date
from hypothesis import given, settings
from hypothesis import strategies as st

from outbound.testing import Reply
from relay.config.schema import RelayConfig
from relay.reads.freshness import MAX_TTL, freshness
from relay.routes import PathSettings
from tests.support.waiting import eventually

NOW = 1_900_000_000
HOUR = 3600


def life(headers, status=200, **written):
    if isinstance(headers, str):
        headers = {"cache-control": headers}
    return freshness(status, headers, PathSettings(RelayConfig(**written), ()), NOW, 0)


def dated(expires, date=0):
    return {"expires": http_date(NOW + expires), "date": http_date(NOW + date)}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, (30, HOUR, 0)),
        ("public", (30, HOUR, 0)),
        ("Max-Age=060", (60, HOUR, 0)),
        ('max-age="60"', (60, HOUR, 0)),
        ('x="max-age=9, no-store", max-age=60', (60, HOUR, 0)),
        ("max-age=" + "9" * 5000, (MAX_TTL, HOUR, 0)),
        ("max-age=60, s-maxage=5", (5, 0, 0)),
        ("max-age=60, must-revalidate", (60, 0, 0)),
        ("max-age=60, proxy-revalidate, stale-if-error=9", (60, 0, 0)),
        ("max-age=60, stale-if-error=9, stale-while-revalidate=7", (60, 9, 7)),
        ("max-age=60, no-cache", (0, 0, 0)),
        ("max-age=0", (0, 0, 0)),
        ("max-age=0, stale-if-error=9", (0, 9, 0)),
        ("max-age=-1", (0, 0, 0)),
        ("max-age=soon", (0, 0, 0)),
        ({"pragma": "no-cache"}, (0, 0, 0)),
        ({"cache-control": "max-age=60", "age": "45, 3"}, (15, HOUR, 0)),
        ({"cache-control": "max-age=60", "age": "-1"}, (60, HOUR, 0)),
        ({"cache-control": "max-age=60, stale-if-error=9", "age": "64"}, (0, 5, 0)),
        (dated(60), (60, HOUR, 0)),
        (dated(60) | {"cache-control": "max-age=5"}, (5, HOUR, 0)),
        (dated(60, date=50), (10, HOUR, 0)),
        (dated(-60, date=-900), (0, 0, 0)),
        ({"expires": "0"}, (0, 0, 0)),
        ("private, max-age=60", None),
        ("max-age=60; no-store", None),
        ({"vary": "Accept, *"}, None),
        ({"set-cookie": "a=1", "cache-control": "public, max-age=60"}, None),
    ],
)
def test_the_response_decides_how_long_it_is_used(headers, expected):
    assert life(headers) == expected


@pytest.mark.parametrize(
    ("headers", "status", "written", "expected"),
    [
        ("no-cache", 200, {"read_ttl": 9}, (9, 0, 0)),
        ("max-age=600, stale-while-revalidate=7", 200, {"read_ttl": 9}, (9, HOUR, 0)),
        ("max-age=1, must-revalidate", 200, {"stale_if_error": 9}, (1, 9, 0)),
        ({}, 404, {}, (5, 0, 0)),
        ("max-age=60", 404, {"stale_if_error": 9}, (60, 0, 0)),
        ("no-cache", 410, {}, (0, 0, 0)),
        ("max-age=60", 404, {"read_ttl": 600}, (5, 0, 0)),
        ({}, 404, {"read_ttl": 9, "not_found_ttl": 60}, (9, 0, 0)),
        ({}, 302, {"read_ttl": 9}, None),
        ("max-age=60", 302, {}, (60, HOUR, 0)),
        ("max-age=60", 206, {}, None),
        ("max-age=60", 503, {}, None),
    ],
)
def test_the_status_and_what_is_written_out_change_that(headers, status, written, expected):
    assert life(headers, status, **written) == expected


directives = st.sampled_from(
    ["max-age=9", "max-age", "s-maxage=\xb2", "public", "no-cache", 'a="b,c"', "", "="]
)


@settings(derandomize=True)
@given(
    st.lists(directives, max_size=4), st.sampled_from(["private", "No-Store", 'private="a"']), st.randoms()
)
def test_nothing_overrides_private_or_no_store(others, ban, random):
    assert 0 <= life(",".join(others)).ttl <= 30
    said = [*others, ban]
    random.shuffle(said)
    assert life(", ".join(said), read_ttl=9, stale_if_error=9) is None


@pytest.fixture
def read(redis, ana):
    def read(**headers):
        response = ana.get("/relay/shop/a", headers={k.replace("_", "-"): it for k, it in headers.items()})
        read.headers = response.headers
        return response.text, response["Cache-Status"].removeprefix("seawall; ")

    return read


def says(cache_control, body="", status=200, **headers):
    return Reply(status, body, {"Cache-Control": cache_control} | headers)


def test_no_cache_is_revalidated_each_time_and_a_304_updates_the_headers(read, upstream):
    first = says("no-cache", "same", ETag='"1"', Total="1", Kept="yes")
    upstream.script("*", first, says("no-cache", status=304), says("max-age=60", status=304, Total="2"))

    statuses = [read()[1] for _ in range(3)]

    assert statuses == ["fwd=miss", *["fwd=stale; fwd-status=304"] * 2]
    assert (read(), read.headers["Total"], read.headers["Kept"]) == (("same", "hit"), "2", "yes")


@pytest.mark.parametrize("said", ["no-cache", "max-age=0", "max-age=1, must-revalidate", "s-maxage=1"])
def test_what_must_be_revalidated_is_not_served_in_an_outage(read, upstream, said):
    upstream.script("*", says(said, "old", ETag='"1"'), Reply(503, "down"))
    read()

    eventually(lambda: read() and len(upstream.calls()) > 1)

    assert read()[0] == "down"


@pytest.mark.parametrize(
    "sent", [{"Cache_Control": "no-cache"}, {"Cache_Control": "max-age=0"}, {"Pragma": "no-cache"}]
)
def test_a_callers_no_cache_revalidates_for_everyone_and_takes_no_stale_answer(read, upstream, sent):
    upstream.script("*", Reply(200, "old", {"ETag": '"1"'}), Reply(200, "new"), Reply(503, "down"))
    read()

    assert [read(**sent)[0], read()[0], read(**sent)[0], read()[0]] == ["new", "new", "down", "new"]
    assert upstream.calls()[1].headers["If-None-Match"] == '"1"'


@pytest.mark.django_db(transaction=True)
def test_stale_while_revalidate_answers_at_once_and_renews_behind(read, upstream):
    release = threading.Event()
    old, new = says("max-age=0, stale-while-revalidate=60", "old"), says("max-age=60", "new")
    upstream.script("*", old, lambda _: release.wait(20) and new)
    read()

    assert read() == ("old", "hit; detail=stale-while-revalidate")
    release.set()
    eventually(lambda: read() == ("new", "hit"))
    assert len(upstream.calls()) == 2


def test_vary_brings_a_header_into_the_key_that_is_otherwise_left_out(read, upstream):
    upstream.script("*", lambda it: Reply(200, it.headers["User-Agent"], {"Vary": "user-agent, Accept"}))

    assert [read(User_Agent=agent)[0] for agent in "aabbab"] == list("aabbab")
    assert len(upstream.calls()) == 3


def test_a_hit_has_the_upstreams_cache_status_but_not_another_requests_id(read, upstream):
    upstream.script("*", Reply(200, headers={"Cache-Status": "cdn; hit", "X-Request-Id": "first"}))

    assert (read()[1], read.headers["X-Request-Id"]) == ("cdn; hit, seawall; fwd=miss", "first")
    assert (read()[1], read.headers.get("X-Request-Id")) == ("cdn; hit, seawall; hit", None)


@pytest.mark.parametrize("header", ["Range", "If_Match", "If_Modified_Since"])
def test_a_condition_that_the_cache_cannot_answer_goes_to_the_upstream(read, upstream, header):
    upstream.script("*", Reply(200, "all"), Reply(200, "some"))
    read()

    assert read(**{header: "x"}) == ("some", "fwd=bypass")
    assert (upstream.calls()[1].headers[header.replace("_", "-")], read()[0]) == ("x", "all")


def test_a_read_ttl_of_zero_sends_every_read_on_and_keeps_nothing(read, configure, upstream):
    configure({"read_ttl": 0})
    upstream.script("*", says("max-age=60", "1"), Reply(503, "down"))

    assert [read(), read()] == [("1", "fwd=bypass"), ("down", "fwd=bypass")]


def test_the_answer_to_a_callers_no_store_is_not_kept(read, upstream):
    upstream.script("*", Reply(200, "first"), Reply(200, "second"))

    assert [read(Cache_Control="no-store")[0], read()[0]] == ["first", "second"]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("status", [200, 403])
def test_a_slow_read_does_not_overwrite_what_a_later_no_cache_has_fetched(read, upstream, status):
    release = threading.Event()
    upstream.script("*", lambda _: release.wait(20) and Reply(200, "old"), Reply(status, "new"))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(read)
        eventually(upstream.calls)
        assert read(Cache_Control="no-cache")[0] == "new"
        release.set()

    assert (slow.result()[0], read()[0]) == ("old", "new")
