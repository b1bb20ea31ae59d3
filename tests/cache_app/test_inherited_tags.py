import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from cache_app import cached, current_load, data_cache
from cache_app.data import cache_writes
from cache_app.data.levels import levels
from cache_app.data.single_flight import Flights
from tests.cache_app.conftest import Loader, waiters
from tests.support.waiting import eventually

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
    monkeypatch.setattr(cache_writes, "MAX_STORED_TAGS", 10)
    part = cached(lambda number: number)
    assert data_cache.get_or_set("sum", lambda: sum(map(part, range(20)))) == 190
    assert data_cache.get("sum") is None
    assert "was made from values with 21 tags" in caplog.text


def test_a_value_is_not_made_from_a_load_that_was_invalidated_as_it_ended(redis, monkeypatch):
    load, pause, end = Loader(), Loader(gate=True), Flights.end
    monkeypatch.setattr(Flights, "end", lambda *arguments: pause() and end(*arguments))

    def read():
        return data_cache.get_or_set("inner", load, tags=["t"])

    with ThreadPoolExecutor(2) as pool:
        pool.submit(read)
        assert pause.started.wait(20)
        redis.delete(levels().backplane.prefix + b"t:t")  # Another process's message has yet to arrive.
        outer = pool.submit(data_cache.get_or_set, "outer", read)
        eventually(lambda: waiters("inner") == 2)
        pause.gate.set()
        assert outer.result() == "v2"


@pytest.mark.parametrize("error", [None, LookupError()])
def test_a_value_inherits_from_a_load_that_it_waited_for(error):
    slow = Loader(gate=True, error=error)

    def middle():
        with suppress(LookupError):
            data_cache.get_or_set("middle", lambda: [inner(), slow()])
        return 1

    with ThreadPoolExecutor(2) as pool:
        pool.submit(middle)
        assert slow.started.wait(20)
        pool.submit(data_cache.get_or_set, "outer", middle)
        eventually(lambda: waiters("middle") == 2)
        slow.gate.set()
    assert (slow.calls, data_cache.get("outer")) == (1, 1)
    data_cache.invalidate("t")
    assert data_cache.get("outer") is None


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("seed", range(3))
def test_nested_values_equal_uncached_ones_through_commits_and_rollbacks(seed):
    chance, truth = random.Random(seed), dict.fromkeys(range(4), 0)
    parts = {node: chance.sample(range(node), 2) for node in range(4, 10)}

    def compute(node, read):
        return [read(part) for part in parts[node]] if node in parts else truth[node]

    def uncached(node):
        return compute(node, uncached)

    def read(node):
        key, load = f"node:{node}", partial(compute, node, read)
        options = {"tags": [] if node in parts else [key], "memory_ttl": chance.choice([0, 30])}
        return chance.choice(
            [
                lambda: data_cache.get_or_set(key, load, **options),
                lambda: data_cache.get_or_set_many([key], lambda _: {key: load()}, **options)[key],
                lambda: async_to_sync(data_cache.aget_or_set)(key, load, **options),
                lambda: async_to_sync(data_cache.aget)(key) or read(node),
            ]
        )()

    def steps():
        for _ in range(5):
            if (node := chance.randrange(10)) not in parts:
                truth[node] = chance.random()
                data_cache.invalidate(f"node:{node}")
            assert read(node) == uncached(node)

    for _ in range(8):
        steps()
        before = dict(truth)
        with transaction.atomic():
            steps()
            if chance.random() < 0.5:
                transaction.set_rollback(True)
                truth.update(before)
