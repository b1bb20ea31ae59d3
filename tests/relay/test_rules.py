import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cache_app import data_cache
from jobs.testing import drain
from outbound.testing import Reply
from relay.reads import keys
from relay.routes import find_route

PATHS = {
    "/products/live": {"read_ttl": 0, "stale_if_error": 0},
    "/products/{sku}": {"read_ttl": "5m", "tags": ["product:{sku}"], "invalidates": ["/products"]},
    "/products/**": {"not_found_ttl": "1h", "tags": ["catalogue"]},
    "/users/{id}/logout": {"invalidates": ["/users/{id}/**"]},
    "/import": {"invalidates": ["catalogue"]},
}


@pytest.fixture
def route(configure):
    configure({"paths": PATHS})
    return find_route("shop")


def tags(route, target):
    return keys.tags_of(route, target, route.settings_for(target))


@pytest.mark.parametrize(
    ("target", "lifetimes"),
    [
        ("/products/live", (0, 3600, 0)),
        ("/products/USB-64/?a=1", (300, 3600, None)),
        ("/products", (None, 3600, None)),
        ("/other", (None, None, None)),
    ],
)
def test_each_lifetime_comes_from_the_first_pattern_that_sets_it(route, target, lifetimes):
    found = route.settings_for(target)

    assert (found.read_ttl, found.not_found_ttl, found.stale_if_error) == lifetimes


@pytest.mark.parametrize(
    ("relay", "is_cached"),
    [
        ({"read_ttl": 0}, False),
        ({"read_ttl": 0, "stale_if_error": 60}, True),
        ({"stale_if_error": 60, "paths": {"/a": {"read_ttl": 0}}}, False),
        ({"mode": "proxy", "paths": {"/a": {"stale_if_error": 60}}}, True),
    ],
)
def test_a_read_ttl_of_zero_keeps_an_answer_only_if_stale_if_error_is_beside_it(configure, relay, is_cached):
    configure(relay)

    assert find_route("shop").settings_for("/a").is_cached == is_cached


@pytest.mark.parametrize(
    ("write", "dropped"),
    [
        ("PUT /products/a", {"/", "/products/a?x=1", "/products/"}),
        ("POST /users/%37/logout", {"/", "/users/7", "/users/7/cart"}),
        ("POST /import", {"/", "/products/a?x=1", "/products/b", "/products/"}),
        ("PUT /users/7", {"/", "/users/7"}),
        ("DELETE /users/7/", {"/", "/users/7", "/users/7/cart"}),
    ],
)
def test_a_write_invalidates_its_path_those_above_and_what_is_configured(route, write, dropped):
    reads = [
        "/",
        "/products/a?x=1",
        "/products/b",
        "/products/",
        "/users/7",
        "/users/7/cart",
        "/users/70/cart",
    ]
    invalidated = keys.invalidated_by(route, *write.split(), {}, {})

    assert {read for read in reads if invalidated & set(tags(route, read))} == dropped


paths = st.builds(
    list.__add__, st.sampled_from([[], ["a"] * 15]), st.lists(st.sampled_from("ab"), max_size=4)
)


@settings(derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["PUT", "DELETE"]), paths, paths)
def test_a_write_reaches_the_reads_above_it_and_a_delete_those_beneath_at_any_depth(
    route, method, write, read
):
    invalidated = keys.invalidated_by(route, method, "/" + "/".join(write), {}, {})

    is_dropped = bool(invalidated & set(tags(route, "/" + "/".join(read))))

    is_affected = write[: len(read)] == read or (method == "DELETE" and read[: len(write)] == write)
    assert is_dropped == is_affected or (is_dropped and len(write) > keys.MAX_DEPTH)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("writes", ["deliver", "direct"])
@pytest.mark.parametrize("header", ["Location", "Content-Location"])
def test_what_a_write_has_made_is_not_hidden_by_a_cached_404(redis, ana, configure, upstream, writes, header):
    configure({"writes": writes})
    upstream.script("/v1/items/2", Reply(404), Reply(200))
    upstream.script("/v1/make", Reply(201, headers={header: f"{upstream.url}/v1/items/2"}))
    assert [ana.get("/relay/shop/items/2").status_code for _ in range(2)] == [404, 404]

    ana.send("/relay/shop/make")
    drain()

    assert ana.get("/relay/shop/items/2").status_code == 200


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("has_tenants", [False, True])
def test_configured_lifetimes_and_tags_reach_the_cache(
    redis, ana, configure, upstream, settings, has_tenants
):
    tenant = []  # The relay's requests have none, so the key function raises for them.
    if has_tenants:
        keys = {"KEY_FUNCTION": lambda key, prefix, version: f"{tenant[0]}:{key}"}
        settings.CACHES = {"default": settings.CACHES["default"] | keys}
    configure({"paths": PATHS})
    upstream.script("*", Reply(200))

    def hits():
        reads = {name: ana.get(f"/relay/shop/products/{name}") for name in ("a", "b", "live")}
        return [name for name, read in reads.items() if read["Cache-Status"] == "seawall; hit"]

    assert (hits(), hits()) == ([], ["a", "b"])
    tenant.append("acme")
    data_cache.invalidate("product:a")
    tenant.clear()
    assert hits() == ["b"]
    ana.send("/relay/shop/import")
    drain()
    assert hits() == []


reads = st.tuples(
    st.text("/ab?%2F", max_size=4).map("/".__add__),
    st.dictionaries(st.sampled_from(["accept", "x-a"]), st.text('a",: ', max_size=2)),
)


@settings(derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(reads, reads)
def test_two_reads_share_a_key_only_if_the_upstream_gets_the_same(route, one, other):
    def key(target, headers):
        return keys.key_of(
            route, "GET", target, headers, b"", route.settings_for(target), tags(route, target)
        )

    assert (key(*one) == key(*other)) == (one == other)
