import posixpath
from urllib.parse import quote, unquote, unquote_to_bytes

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from relay.errors import BadTarget, TargetTooLong
from relay.messages import targets

PIECES = [
    *(b"/ / / . .. %2e %2E %252e %2f %2F %252f \\ %5c ; %3b % %25 2e %00 %20 %09 %0a".split()),
    *(b"a @ : [ %41 %7e %zz %3f %23 \xff %c0%ae %u002e".split()),
    "\N{FULLWIDTH FULL STOP}".encode(),
]
parts = st.lists(st.sampled_from(PIECES), max_size=8).map(b"".join)


def cleaned(path, query=b""):
    try:
        return targets.clean(path, query)
    except BadTarget:
        return None


@settings(max_examples=600)
@given(parts, st.integers(0, 3), st.booleans(), st.booleans())
def test_no_server_can_resolve_an_accepted_path_outside_the_base(path, decodings, backslash, parameters):
    target = cleaned(b"/" + path)
    if target is None:
        return
    seen = requests.Request("GET", f"http://upstream.test/base/v1{target}").prepare().path_url
    for _ in range(decodings):
        seen = unquote(seen)
    if backslash:
        seen = seen.replace("\\", "/")
    if parameters:
        seen = "/".join(segment.partition(";")[0] for segment in seen.split("/"))

    assert f"{posixpath.normpath(seen)}/".startswith("/base/v1/")


@settings(max_examples=300)
@given(parts, parts | st.binary(max_size=12))
def test_an_accepted_target_means_what_was_sent_and_requests_leaves_it_alone(path, query):
    target = cleaned(b"/x" + path, query)
    if target is None:
        return
    sent_path, _, sent_query = target.partition("?")

    assert requests.Request("GET", f"http://upstream.test{target}").prepare().path_url == target
    assert unquote_to_bytes(sent_path) == unquote_to_bytes(b"/x" + path)
    assert unquote_to_bytes(sent_query) == unquote_to_bytes(query)
    assert sent_path.count("/") == 1 + path.count(b"/")


@pytest.mark.parametrize(
    "path",
    [
        "/..",
        "/../a",
        "/a/../../b",
        "/./a",
        "/%2e%2E/a",
        "/.%2e",
        "/%252e%252e/a",
        "/..%2fa",
        "/a%2f..%2f..",
        "/..\\a",
        "/a\\..\\..",
        "/..%5ca",
        "/..;/a",
        "/..;x=1/a",
        "/..%3b/a",
        "/..%00/a",
        "/..%20/a",
        "/..%3fa",
        "/%c0%ae%c0%ae/a",
        "/..%c0%afa",
        "/%u002e%u002e/a",
        "/%%32%65%%32%65/a",
        "//other.test/a",
        "@other.test",
        ".other.test",
        ":81/a",
        "%2Fa",
        quote("/\N{FULLWIDTH FULL STOP}\N{FULLWIDTH FULL STOP}/a"),
        "/%" + "25" * 20 + "2e",
    ],
)
def test_a_path_that_could_leave_the_base_is_refused(path):
    assert cleaned(path.encode()) is None


@pytest.mark.parametrize(
    "path",
    ["", "/", "/a/", "/a//b", "/.well-known/x", "/a...b", "/..a", "/a%2Fb", "/%2F/q", "/a;v=1", "/a%5Cb"],
)
def test_an_ordinary_path_is_untouched(path):
    assert targets.clean(path.encode()) == path


def test_dots_in_the_query_are_data():
    assert targets.clean(b"/a", b"next=/../b&next=2") == "/a?next=/../b&next=2"


@pytest.mark.parametrize("mount", ["/relay/shop", "/prefix/relay/%73hop", "http://host/relay/shop"])
def test_the_target_is_found_wherever_the_relay_is_mounted(mount):
    assert targets.from_request(f"{mount}/a%2Fb/c?x=/1".encode(), "/a/b/c") == "/a%2Fb/c?x=/1"


def test_a_very_long_target_is_refused():
    with pytest.raises(TargetTooLong):
        targets.clean(b"/a", b"q" * targets.MAX_LENGTH)
