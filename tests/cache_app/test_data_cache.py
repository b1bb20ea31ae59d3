import asyncio
import dataclasses
import sys
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_app import InvalidKey, RecursiveLoad, Uncacheable, current_load, data_cache
from cache_app.config import CacheConfig
from cache_app.data.entry import encode
from cache_app.data.io_modes import ASYNC
from cache_app.data.keys import from_wire, to_wire
from cache_app.data.levels import levels
from cache_app.data.options import rules_for
from seawall.redis import redis_client
from seawall.testing import recording
from tests.cache_app.conftest import Loader
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("redis")


@dataclasses.dataclass
class Price:
    cents: int


def test_a_value_is_loaded_once_then_served_from_memory_then_from_redis():
    load = Loader()
    first = data_cache.fetch("k", load)
    assert (first.value, first.source, first.hit) == ("v1", "load", False)
    assert eventually(lambda: data_cache.fetch("k", load).source == "memory")
    levels.reset()
    again = data_cache.fetch("k", load)
    assert (again.value, again.source, again.hit, again.stale) == ("v1", "redis", True, False)
    assert 0 < again.age < 20
    assert load.calls == 1


def test_callers_get_copies_unless_they_ask_to_share():
    data_cache.get_or_set("k", lambda: [1]).append(2)
    data_cache.get_or_set("k", list).append(3)
    assert data_cache.get("k") == [1]
    assert eventually(lambda: data_cache.get("k", shared=True) is data_cache.get("k", shared=True))
    assert data_cache.get("k") is not data_cache.get("k", shared=True)


def test_get_tells_a_missing_key_from_a_cached_none():
    assert data_cache.get("k", "absent") == "absent"
    data_cache.set("k", None)
    assert data_cache.get("k", "absent") is None


def test_none_has_its_own_short_lifetime():
    assert data_cache.fetch("none", lambda: None, ttl=300, jitter=0).ttl == pytest.approx(10, abs=2)
    assert data_cache.fetch("zero", lambda: 0, ttl=300, jitter=0).ttl == pytest.approx(300, abs=2)


def test_a_value_expires_on_both_levels(redis):
    data_cache.set("k", 1, ttl="200ms")
    assert eventually(lambda: data_cache.get("k") is None)
    assert eventually(lambda: not redis.keys("*:e:k"))


def test_every_key_in_redis_has_our_prefix_and_expires(redis):
    data_cache.get_or_set("k", Loader(), tags=["t"])
    data_cache.invalidate("other")
    keys = [key for key in redis.scan_iter() if b"counters" not in key]
    assert len(keys) >= 3
    assert all(key.startswith(b"seawall:cache:1:") and redis.pttl(key) > 0 for key in keys)


def test_reads_keep_a_sliding_entry_alive_but_not_past_its_absolute_expiry():
    started = time.monotonic()
    data_cache.set("read", 1, ttl=2.5, sliding=1, jitter=0)
    data_cache.set("unread", 1, ttl=60, sliding=1)
    eventually(lambda: data_cache.get("read") is None)
    assert time.monotonic() - started >= 2.5
    assert data_cache.get("unread") is None


@given(ttl=st.floats(0, 1e6), jitter=st.floats(0, 0.99), random=st.floats(0, 1), stale=st.floats(0, 1e6))
def test_jitter_only_shortens_a_lifetime(ttl, jitter, random, stale):
    rules = rules_for({"ttl": ttl, "jitter": jitter, "stale_if_error": stale}, CacheConfig())
    life = rules.lifetime(None, False, random)
    assert ttl * (1 - jitter) <= life.fresh <= ttl
    assert life.refresh <= life.fresh <= life.keep == life.fresh + stale


@given(st.text(st.characters()))
def test_any_name_survives_the_wire_as_one_line(name):
    assert from_wire(to_wire(name)) == name
    assert b"\n" not in to_wire(name)


@pytest.mark.parametrize("name", ["a b\nc", "é\ud800", "%s\\n*", "\0"])
def test_awkward_keys_and_tags_work(name):
    data_cache.set(name, 1, tags=[name])
    levels.reset()
    assert data_cache.get(name) == 1
    data_cache.invalidate(name)
    assert data_cache.get(name) is None


def test_invalidating_a_tag_removes_only_its_entries():
    data_cache.set("a", 1, tags=["x"])
    data_cache.set("b", 2, tags=["x", "y"])
    data_cache.set("c", 3, tags="y")
    data_cache.invalidate("x")
    assert [data_cache.get(key) for key in "abc"] == [None, None, 3]
    data_cache.set("a", 4, tags=["x"])
    levels.reset()
    assert [data_cache.get(key) for key in "abc"] == [4, None, 3]


def test_clear_leaves_other_redis_keys_alone(redis):
    redis.set("celery", "queue")
    data_cache.set("a", 1)
    data_cache.clear()
    assert data_cache.get("a") is None
    assert redis.get("celery") == b"queue"


def test_an_evicted_tag_invalidates_and_never_revives(redis):
    data_cache.set("old", 1, tags=["t"])
    redis.delete(*redis.keys("*:t:t"))
    data_cache.set("new", 2, tags=["t"])
    levels.reset()
    assert (data_cache.get("old"), data_cache.get("new")) == (None, 2)


def test_a_loader_chooses_its_lifetime_and_tags():
    def load():
        current_load().ttl = "1h"
        current_load().tags.add("late")
        return 1

    assert data_cache.fetch("k", load, ttl=1, jitter=0).ttl > 3500
    data_cache.invalidate("late")
    assert data_cache.get("k") is None


def test_a_loader_sees_the_stale_entry():
    data_cache.set("k", "old", stale_if_error=60)
    data_cache.expire("k")
    assert data_cache.get_or_set("k", lambda: current_load().stale.value + "+new") == "old+new"
    assert data_cache.get_or_set("cold", lambda: [current_load().stale]) == [None]


@pytest.mark.parametrize("refusal", ["skip_store", "keep_private"])
def test_a_loader_can_refuse_storage(refusal):
    assert data_cache.get_or_set("k", lambda: getattr(current_load(), refusal)() or 1) == 1
    assert data_cache.get("k") is None


def test_a_loader_that_asks_for_its_own_key_gets_an_error():
    def outer():
        return data_cache.get_or_set("inner", lambda: data_cache.get_or_set("outer", outer))

    with pytest.raises(RecursiveLoad):
        data_cache.get_or_set("outer", outer)
    assert data_cache.get_or_set("outer", lambda: data_cache.get_or_set("inner", lambda: 1)) == 1


def test_an_entry_that_no_longer_unpickles_is_a_miss(monkeypatch):
    data_cache.set("k", Price(1))
    monkeypatch.delattr(sys.modules[__name__], "Price")
    assert data_cache.get("k") is None
    assert data_cache.get_or_set("k", lambda: "fresh") == "fresh"
    assert data_cache.get("k") == "fresh"


def test_an_oversize_value_is_returned_uncached_with_a_warning(settings):
    settings.SEAWALL = {"cache": {"max_value_size": "1KB"}}
    data_cache.set("big:secret", "small")
    with recording() as seen:
        data_cache.set("big:secret", "x" * 2000)
        assert data_cache.get_or_set("big:secret", lambda: "y" * 2000) == "y" * 2000
    assert data_cache.get("big:secret") is None
    assert [fields["kind"] for name, fields in seen if name == "cache.oversize"] == ["'big'", "'big'"]


def test_memory_keeps_within_its_bound_and_drops_the_least_recently_used(settings):
    settings.SEAWALL = {"cache": {"memory_size": "64KB"}, "redis": {"news_within": 10}}
    for number in range(200):
        data_cache.get_or_set(f"k{number}", lambda: "x" * 500)
        data_cache.get("k0")
    memory = levels().memory
    assert 32 * 1024 < memory.size <= 64 * 1024
    assert [memory.recall(key) is not None for key in ("k0", "k1", "k199")] == [True, False, True]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: data_cache.get(7), InvalidKey, "must be a str"),
        (lambda: data_cache.get("k" * 1001), InvalidKey, "1,000 characters"),
        (lambda: data_cache.invalidate(["a"]), InvalidKey, "not list"),
        (lambda: data_cache.set("k", 1, ttl=None), ValueError, "Every entry expires"),
        (lambda: data_cache.set("k", 1, ttl="soon"), ValueError, "ttl: 'soon' is not a duration"),
        (lambda: data_cache.set("k", 1, timeout=5), TypeError, "no option 'timeout'"),
        (lambda: data_cache.set("k", threading.Lock()), Uncacheable, "does not pickle"),
        (lambda: data_cache.get_or_set("k", 5), TypeError, "must be a function"),
        (lambda: data_cache.get_or_set_many("abc", dict), InvalidKey, "list of keys"),
    ],
)
def test_misuse_gets_a_clear_error(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_bulk_read_takes_one_trip_and_one_loader_call(redis):
    asked = []

    def load(keys):
        asked.append(keys)
        return {key: key.upper() for key in keys if key != "gone"}

    def trips():
        return redis.info("commandstats")["cmdstat_evalsha"]["calls"]

    data_cache.set("a", "cached")
    assert data_cache.get_or_set_many(["c", "a", "gone", "b", "c"], load, tags=["t"]) == {
        "c": "C",
        "a": "cached",
        "b": "B",
    }
    assert asked == [["c", "gone", "b"]]
    levels.reset()
    before = trips()
    assert data_cache.get_or_set_many(["a", "b", "c"], load) == {"a": "cached", "b": "B", "c": "C"}
    assert (trips() - before, len(asked)) == (1, 1)


def test_a_bulk_load_overtaken_by_a_deletion_stores_only_the_other_keys():
    def load(keys):
        data_cache.delete("a")
        return dict.fromkeys(keys, "old")

    data_cache.get_or_set_many(["a", "b"], load)
    assert (data_cache.get("a"), data_cache.get("b")) == (None, "old")


def test_a_failed_bulk_load_falls_back_only_if_every_key_has_a_stale_value():
    data_cache.set("a", 1, stale_if_error=60)
    data_cache.expire("a")
    assert data_cache.get_or_set_many(["a"], lambda keys: 1 / 0, stale_if_error=60) == {"a": 1}
    with pytest.raises(ZeroDivisionError):
        data_cache.get_or_set_many(["a", "b"], lambda keys: 1 / 0, stale_if_error=60)


def test_a_tag_is_live_from_when_an_entry_has_it_until_it_is_invalidated():
    data_cache.set("a", 1, tags=["kept", "dropped", "two\nlines"])
    data_cache.invalidate("dropped")
    assert levels().shared.live_tags(["kept", "dropped", "two\nlines", "mistyped"]) == {"kept", "two\nlines"}
    assert levels().shared.live_tags([]) == set()


def test_an_async_miss_needs_a_thread_only_to_pickle_a_class_of_the_callers(monkeypatch):
    async def plain():
        return 200, {"etag": "1"}, [b"body", None, 1.5]

    async def priced():
        return [Price(1)]

    data_cache.get_or_set("opens a connection and loads the scripts", int)
    hops, io = [], ASYNC.io
    monkeypatch.setattr(ASYNC, "io", lambda function, *rest: hops.append(function) or io(function, *rest))
    # The counters' thread may borrow a connection at any moment.
    redis_client()._idle.append(redis_client().client.connection_pool.get_connection())
    for load, expected in (plain, []), (priced, [encode]):
        value = asyncio.run(data_cache.aget_or_set(load.__name__, load, memory_ttl=0))
        assert data_cache.get(load.__name__) == value
        assert hops == expected
