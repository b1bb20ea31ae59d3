"""A `KEY_FUNCTION` keeps tenants apart. Like django-tenants, these tests keep the tenant in a thread."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.http import HttpResponse

from cache_app import cached, current_load, data_cache, invalidate_on_change, operations, output_cache
from cache_app.data.levels import levels
from seawall.testing import offline
from tests.cache_app.conftest import Loader
from tests.support.waiting import eventually

local = threading.local()
in_context = ContextVar("tenant", default=None)


def current():
    return in_context.get() or local.tenant  # Without a tenant, this raises.


def make_key(key, prefix, version):
    return key if key.startswith("common:") else f"{current()}:{prefix}:{version}:{key}"


@contextmanager
def tenant(name):
    local.tenant = name
    try:
        yield
    finally:
        del local.tenant


def each(call):
    results = []
    for name in "ab":
        with tenant(name):
            results.append(call())
    return results


def awaited(call):
    """Await `call()` as an async view does, after a sync middleware has set the tenant."""
    name = local.tenant

    async def request():
        await sync_to_async(setattr)(local, "tenant", name)
        return await call()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, request()).result()


@pytest.fixture(autouse=True)
def key_function(redis, settings):
    settings.CACHES = {"default": settings.CACHES["default"] | {"KEY_FUNCTION": f"{__name__}.make_key"}}


class Lazy:
    """Like a QuerySet, it reads its data when it is pickled."""

    def __reduce__(self):
        return str, (current(),)


def many(keys):
    return dict.fromkeys(keys, current())


cached_current = cached(tags=["t"])(current)
READS = {
    "get_or_set": lambda: data_cache.get_or_set("k", current, tags=["t"]),
    "with a timeout": lambda: data_cache.get_or_set("k", current, tags=["t"], hard_timeout=20),
    "the loader's tag": lambda: data_cache.get_or_set("k", lambda: current_load().tags.add("t") or current()),
    "bulk": lambda: data_cache.get_or_set_many(["k"], many, tags=["t"])["k"],
    "cached": cached_current,
    "nested": lambda: data_cache.get_or_set("k", cached_current),
    "async": lambda: awaited(lambda: data_cache.aget_or_set("k", current, tags=["t"])),
    "async bulk": lambda: awaited(lambda: data_cache.aget_or_set_many(["k"], many, tags=["t"]))["k"],
}


@pytest.mark.parametrize("name", READS)
def test_each_tenant_has_its_own_values_and_tags(name):
    def loads():
        return operations.stats()["loads"]

    assert each(READS[name]) == each(READS[name]) == ["a", "b"]
    with tenant("a"):
        data_cache.invalidate("t")
    before = loads()
    with tenant("b"):
        assert (READS[name](), loads()) == ("b", before)
    with tenant("a"):
        assert READS[name]() == "a"
    assert loads() > before


def test_each_tenant_sets_and_deletes_its_own_keys():
    each(lambda: awaited(lambda: data_cache.aset("k", Lazy())))
    assert each(lambda: awaited(lambda: data_cache.aget("k"))) == ["a", "b"]
    assert each(lambda: data_cache.peek("k").value) == ["a", "b"]
    with tenant("a"):
        data_cache.delete("k")
    assert each(lambda: data_cache.get("k")) == [None, "b"]


def test_a_lazy_value_is_pickled_for_its_tenant():
    each(lambda: awaited(lambda: data_cache.aget_or_set("k", Lazy)))
    assert each(lambda: data_cache.get("k")) == ["a", "b"]


def test_a_value_whose_loader_ends_in_another_tenant_is_not_stored():
    def load():
        local.tenant = "b"
        return current()

    with tenant("a"):
        assert data_cache.get_or_set("k", load) == "b"
    assert each(lambda: data_cache.get("k")) == [None, None]


def test_a_key_that_the_function_does_not_separate_is_shared():
    assert each(lambda: data_cache.get_or_set("common:k", current)) == ["a", "a"]


def test_one_tenant_does_not_wait_for_the_load_of_another():
    slow = Loader(gate=True)

    def first():
        with tenant("a"):
            return data_cache.get_or_set("k", slow)

    with ThreadPoolExecutor(1) as pool, tenant("b"):
        running = pool.submit(first)
        assert slow.started.wait(20)
        assert data_cache.get_or_set("k", current) == "b"
        slow.gate.set()
        assert running.result() == "v1"


@pytest.mark.parametrize("follows", [False, True])
def test_a_stale_value_is_refreshed_in_the_background_only_if_the_tenant_is_known_there(follows):
    threads = []

    def load():
        threads.append(threading.current_thread())
        return current()

    token = in_context.set("a" if follows else None)
    with tenant("a"):
        data_cache.set("k", "old", stale_while_revalidate=60)
        data_cache.expire("k")
        eventually(lambda: data_cache.get_or_set("k", load, stale_while_revalidate=60) == "a")
    in_context.reset(token)
    assert [thread is not threading.current_thread() for thread in threads] == [follows]


def test_a_page_is_kept_for_each_tenant_and_inherits_the_tags_of_its_values(rf):
    load = Loader()
    view = output_cache(ttl=60)(lambda request: HttpResponse(data_cache.get_or_set("k", load, tags=["t"])))

    def pages():
        return each(lambda: view(rf.get("/")).content)

    assert pages() == pages() == [b"v1", b"v2"]
    with tenant("b"):
        data_cache.invalidate("t")
    assert pages() == [b"v1", b"v3"]


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("own_watches")
def test_operators_and_model_writes_need_no_tenant_and_reach_all_of_them():
    invalidate_on_change(Group, "t")
    for change in (
        lambda: Group.objects.create(name="a"),
        lambda: operations.invalidate(["t"], "ops"),
        lambda: operations.delete(["k"], "ops"),
    ):
        each(lambda: data_cache.set("k", 1, tags=["t"]))
        seen = operations.inspect("k")
        assert (seen["key"], seen["tags"], seen["variants"]) == ("k", ["t"], 2)
        change()
        assert each(lambda: data_cache.get("k")) == [None, None]


def test_seawalls_own_entries_need_no_tenant():
    own = operations.literal_cache

    async def read():
        await own.afetch("k", lambda: 1, tags=["t"], soft_timeout=20)
        return own.peek("k").value

    assert asyncio.run(read()) == 1
    assert each(lambda: data_cache.get("k")) == [None, None]
    own.invalidate("t")
    assert (own.get("k"), levels().tenant_is_thread_bound) == (None, False)


def test_tenants_stay_apart_offline():
    with offline():
        assert each(READS["get_or_set"]) == ["a", "b"]
