import asyncio
from contextlib import suppress

import pytest

from cache_app import cached, current_load, data_cache
from cache_app.data import writing
from cache_app.data.levels import levels
from tests.cache_app.conftest import Loader

pytestmark = pytest.mark.usefixtures("redis")


def inner():
    return data_cache.get_or_set("inner", lambda: 1, tags=["t"])


async def ainner():
    return await data_cache.aget_or_set("inner", lambda: 1, tags=["t"])


def failing():
    with suppress(LookupError):
        data_cache.get_or_set("middle", lambda: [inner()][1])


USES = {
    "get_or_set": inner,
    "async": lambda: asyncio.run(ainner()),
    "two deep": lambda: data_cache.get_or_set("middle", inner),
    "on another thread": lambda: data_cache.get_or_set("middle", inner, hard_timeout=20),
    "get, or else set": lambda: data_cache.get("inner") or data_cache.set("inner", 1, tags=["t"]),
    "bulk": lambda: data_cache.get_or_set_many(["inner"], lambda keys: {}, tags=["t"]),
    "in a bulk loader": lambda: data_cache.get_or_set_many(["middle"], lambda keys: {"middle": inner()}),
    "a tag that the loader adds": lambda: data_cache.get_or_set("own", lambda: current_load().tags.add("t")),
    "an error that is caught": failing,
}


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("use", USES)
def test_a_value_inherits_the_tags_of_the_cached_values_that_it_was_made_from(use, warm):
    if warm:
        inner(), USES[use]()
    load = Loader()

    def outer():
        return data_cache.get_or_set("outer", lambda: [USES[use](), load()][1])

    assert outer() == "v1"
    data_cache.invalidate("other")
    assert outer() == "v1"
    data_cache.invalidate("t")
    assert outer() == "v2"


def test_forgetting_a_call_forgets_the_calls_that_used_it():
    prices = {"a": 1, "b": 2}
    price = cached(lambda sku: prices[sku])
    total = cached(lambda: price("a") + price("b"))
    assert total() == 3
    prices["b"] = 5
    price.invalidate("b")
    assert total() == 6


def test_a_value_is_not_made_from_a_copy_whose_invalidation_is_still_on_its_way(redis):
    load = Loader()

    def read():
        return data_cache.get_or_set("inner", load, tags=["t"])

    read()
    redis.delete(levels().backplane.prefix + b"t:t")  # Another process's message has yet to arrive.
    assert data_cache.get_or_set("outer", read) == "v2"


def test_a_value_whose_part_is_invalidated_during_its_load_is_not_stored():
    data_cache.get_or_set("outer", lambda: [inner(), data_cache.invalidate("t")])
    assert data_cache.get("outer") is None


def test_a_value_with_too_many_inherited_tags_is_returned_but_not_stored(monkeypatch, caplog):
    monkeypatch.setattr(writing, "MAX_STORED_TAGS", 10)
    part = cached(lambda number: number)
    assert data_cache.get_or_set("sum", lambda: sum(map(part, range(20)))) == 190
    assert data_cache.get("sum") is None
    assert "was made from values with 21 tags" in caplog.text
